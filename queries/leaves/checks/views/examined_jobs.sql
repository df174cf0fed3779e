-- One row per attempt of the jobs and imports that are examined one by one, however they ended.
-- Hidden runs are left out, unless they are among the `chosen_runs`.
-- Kept.
create view examined_jobs as
select run_id, attempt, rank, number, lost_from_step, lost_from_seq
from lineage
where in_lineage and role in ('job', 'imported') and coalesce(
    list_contains(getvariable('chosen_runs')::varchar[], run_id),
    run_id not in (select run_id from run_labels where hidden and run_id is not null)
);
