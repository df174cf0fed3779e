-- One row per offence against the contract check `execution`.
create view execution_offenders as
select run_id, seq, detail from execution_findings where detail is not null;
