-- One row per offence against the contract check `repeated_batches`.
create view repeated_batches_offenders as
select run_id, seq, detail from repeated_batches_findings where detail is not null;
