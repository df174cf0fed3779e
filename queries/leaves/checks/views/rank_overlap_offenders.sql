-- One row per offence against the contract check `rank_overlap`.
create view rank_overlap_offenders as
select run_id, seq, detail from rank_overlap_findings where detail is not null;
