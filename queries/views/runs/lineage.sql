-- One row per attempt: where its lost work begins, or NULL if it lost none.
-- An event is lost if coalesce(step >= lost_from_step, seq >= lost_from_seq, false).
-- Cached.
create view lineage as
with tried as materialized (
    select run_id, attempt, role, rank, number, start_ns, end_ns, in_lineage, redone_from_step from attempts
),
stepped as (
    select attempt, seq, step, time_ns from exposures
    union all select attempt, seq, step, time_ns from acceptances
    union all select attempt, seq, step, time_ns from updates
    union all select attempt, seq, step, time_ns from forwards
    union all select attempt, seq, step, time_ns from backwards
    union all select attempt, seq, step, time_ns from evaluations
    union all select attempt, seq, step, time_ns from traffic
    union all select attempt, seq, step, time_ns from scalars
    union all select attempt, seq, step, time_ns from checkpoints
),
last_kept as (
    -- When nothing was resumed the right side is empty, and DuckDB abandons the scan.
    select attempt, max(seq) as seq, arg_max(time_ns, seq) as time_ns
    from stepped
    semi join (select attempt, redone_from_step from tried where redone_from_step is not null) as redone
        on stepped.attempt = redone.attempt and step < redone_from_step
    group by attempt
)
select
    run_id, attempt, role, rank, number, in_lineage,
    if(in_lineage, redone_from_step, 0) as lost_from_step,
    case when lost_from_step is not null then coalesce(last_kept.seq + 1, 0) end as lost_from_seq,
    if(lost_from_step is null, end_ns, greatest(start_ns, last_kept.time_ns)) as kept_until_ns
from tried
left join last_kept using (attempt);
