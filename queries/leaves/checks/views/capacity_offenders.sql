-- One row per offence against the contract check `capacity`.
create view capacity_offenders as
select run_id, seq, detail from capacity_findings where detail is not null;
