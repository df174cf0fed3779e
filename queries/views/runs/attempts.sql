-- One row per attempt: one process's share of one run. `number` counts a rank's attempts from 1.
-- An attempt comes after the one that it follows, whatever its clock says: `order_ns` is its start, moved so.
-- A job's lineage is all its attempts. Any other run's is its first completed attempt, or else its last.
-- An import's is its first attempt, and each that resumes or follows another.
-- A job or an import under the id of an order study's run `intrudes`, and is in no lineage.
-- `resume_from` is the one that it gave, or else the step from which its first rank was seen to train again.
-- `redone_from_step` is the earliest step from which a later attempt of the job resumed.
-- `config` is the one that it began with, or for a job the last to which its script added.
-- That `is_replaced` if the job began again from step 0 with a config, so that none of its work came of this one.
-- Cached by run.
create view attempts as
with recursive starts as materialized (from run_starts),
links as materialized (select attempt, min(follows) as follows, min(time_ns) as time_ns from starts group by attempt),
ordered as (
    select attempt, time_ns::hugeint as order_ns
    from links
    anti join (select attempt as follows from links) using (follows)
    union all
    select links.attempt, greatest(time_ns, order_ns + 1) from links join ordered on follows = ordered.attempt
),
of_studies as (
    select run_id, true as of_study from planned_runs where role != 'job'
    union select run_id, true from starts where role not in ('job', 'imported')
),
ends as (
    select
        attempt, arg_min(status, seq) as status, arg_min_null(reason, seq) as reason,
        max(time_ns) as end_ns
    from run_ends
    group by attempt
),
launched as (
    -- Ranks start together, so the nth start of one is the nth of each. A lone process may reopen the run in between.
    select
        run_id, attempt, world_size, resume_from,
        row_number() over (partition by run_id, rank, world_size order by order_ns, attempt) as launch
    from starts
    left join ordered using (attempt)
    semi join rewinds using (run_id)
),
rewound as (
    select launched.attempt, min(step) as rewound_to
    from rewinds
    join launched as seen using (attempt)
    join launched on (launched.run_id, launched.world_size, launched.launch) = (seen.run_id, seen.world_size, seen.launch)
    group by launched.attempt
),
updated as (select attempt, arg_max(config, seq) as last_update from config_updates group by attempt),
started as (
    select
        run_id, attempt, role, rank, world_size, coalesce(starts.resume_from, rewound_to) as resume_from,
        lane_group, lanes, stream, host,
        coalesce(studies.study, starts.study) as study,
        plan, family, stage, method, cuts, "order", seed, name, parent_id, search_id,
        coalesce(if(role = 'job', last_update, null), config) as config,
        role in ('job', 'imported') and of_study is not null as intrudes,
        least(coalesce(ordered.order_ns, time_ns), 9223372036854775807)::bigint as turn_ns,
        row_number() over (partition by run_id, rank order by intrudes, turn_ns, attempt) as number,
        role = 'imported' and (number = 1 or coalesce(starts.resume_from, follows) is not null) as continues_import,
        coalesce(ends.status, if(alive, 'running', 'interrupted')) as status,
        reason,
        time_ns as start_ns,
        greatest(time_ns, coalesce(ends.end_ns, last_commit_ns)) as end_ns
    from starts
    left join ordered using (attempt)
    left join of_studies using (run_id)
    left join ends using (attempt)
    left join updated using (attempt)
    left join rewound using (attempt)
    left join streams using (stream)
    left join studies using (plan)
)
select
    run_id, attempt, number, role, rank, world_size, status, reason, start_ns, end_ns,
    not intrudes and (role = 'job' or continues_import or number = coalesce(
        min(if(status = 'completed', number, null)) over same_rank, max(number) over same_rank
    )) as in_lineage,
    resume_from,
    min(if(role in ('job', 'imported'), resume_from, null)) over (
        same_rank order by number rows between 1 following and unbounded following
    ) as redone_from_step,
    lane_group, lanes, stream, host,
    study, plan, family, stage, method, cuts, "order", seed, name, config, parent_id, search_id,
    intrudes, turn_ns as order_ns,
    role = 'job' and coalesce(bool_or(resume_from = 0 and config is not null) over (
        same_rank order by number rows between 1 following and unbounded following
    ), false) as is_replaced
from started
window same_rank as (partition by run_id, rank, intrudes);
