-- One row per attempt: one process's share of one run. `number` counts a rank's attempts from 1.
-- A job's lineage is all its attempts. Any other run's is its first completed attempt, or else its last.
-- `redone_from_step` is the earliest step from which a later attempt of the job resumed.
-- Cached.
create view attempts as
with ends as (
    select
        attempt, arg_min(status, seq) as status, arg_min_null(reason, seq) as reason,
        max(time_ns) as end_ns
    from run_ends
    group by attempt
),
started as (
    select
        run_id, attempt, role, rank, world_size, resume_from, lane_group, lanes, stream, host,
        coalesce(studies.study, run_starts.study) as study,
        plan, family, stage, method, cuts, "order", seed, name, config, parent_id, search_id,
        row_number() over (partition by run_id, rank order by time_ns, attempt) as number,
        coalesce(ends.status, if(alive, 'running', 'interrupted')) as status,
        reason,
        time_ns as start_ns,
        greatest(time_ns, coalesce(ends.end_ns, last_commit_ns)) as end_ns
    from run_starts
    left join ends using (attempt)
    left join streams using (stream)
    left join studies using (plan)
)
select
    run_id, attempt, number, role, rank, world_size, status, reason, start_ns, end_ns,
    role = 'job' or number = coalesce(
        min(if(status = 'completed', number, null)) over same_rank, max(number) over same_rank
    ) as in_lineage,
    resume_from,
    min(if(role = 'job', resume_from, null)) over (
        partition by run_id, rank order by number rows between 1 following and unbounded following
    ) as redone_from_step,
    lane_group, lanes, stream, host,
    study, plan, family, stage, method, cuts, "order", seed, name, config, parent_id, search_id
from started
window same_rank as (partition by run_id, rank);
