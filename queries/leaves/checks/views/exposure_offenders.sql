-- One row per offence against the contract check `exposure`.
create view exposure_offenders as
select run_id, seq, detail from exposure_findings where detail is not null;
