-- One row per run and probed task: the examples accepted before its first streak of passing probes began.
-- With no streak it is all that the task had accepted, and `censored`.
-- Units: n_star = examples
create view sample_complexity as
with rules as (
    select run_id, min(threshold) as threshold, min(streak) as streak
    from run_starts
    left join studies using (plan)
    group by run_id
),
probes as (
    select
        run_id, task, step, role, coalesce(streak, 2) as streak,
        coalesce(
            arg_max_null(if(isfinite(score), score, null), recency) >= coalesce(threshold, 0.9), false
        ) as passed
    from lineage_evaluations
    left join rules using (run_id)
    where purpose = 'probe' and step is not null
    group by run_id, task, step, role, rules.streak, threshold
),
streaks as (
    select
        run_id, task, step, role,
        count(*) filter (passed) over (
            partition by run_id,
            task order by step rows between current row and greatest(streak, 1) - 1 following
        ) >= streak as begins_streak
    from probes
),
reached as materialized (
    select run_id, task, min(role) as role, min(step) filter (begins_streak) as streak_step
    from streaks
    group by run_id, task
),
probed as materialized (
    select run_id, attempt, task, streak_step, lost_from_step, lost_from_seq
    from lineage
    join reached using (run_id)
),
accepted as (
    select probed.run_id, task, sum(if(streak_step is null or step < streak_step, examples, 0)) as examples
    from (from acceptances semi join probed using (attempt))
    left join probed using (attempt, task)
    where not coalesce(step >= lost_from_step, seq >= lost_from_seq, false)
    group by probed.run_id, task
)
select
    run_id, task,
    coalesce(examples, if(role in ('job', 'imported'), null, 0))::bigint as n_star,
    streak_step is null as censored,
    streak_step
from reached
left join accepted using (run_id, task);
