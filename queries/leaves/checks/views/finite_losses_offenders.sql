-- One row per offence against the contract check `finite_losses`.
create view finite_losses_offenders as
select run_id, seq, detail from finite_losses_findings where detail is not null;
