-- One row per offence against the contract check `budget`.
create view budget_offenders as
select run_id, seq, detail from budget_findings where detail is not null;
