-- One row per attempt: the step and the event from which its work was lost, each NULL if there is none.
-- An event is lost if coalesce(step >= lost_from_step, seq >= lost_from_seq, false).
-- This is the one definition of a run's history: the views use it, and so does every audit.
-- Events with no step are lost from where the training that was done again began. So an evaluation that came
-- between the last step kept and the first one lost is kept.
-- If the job went on from a kept state, it lost exactly the events from that state's mark on, whatever their steps.
-- The last state of a completed job has no mark. Only its own events are lost, and only once it has been restored.
-- Cached by run.
create view lineage as
with tried as materialized (
    select run_id, attempt, role, rank, number, start_ns, end_ns, in_lineage, resume_from, redone_from_step
    from attempts
),
redone as materialized (select attempt, redone_from_step from tried where redone_from_step is not null),
marks as materialized (
    select tried.run_id, rank, attempt, seq, step, time_ns, restored, redone_from_step
    from state_marks
    join tried using (attempt)
),
restored as (select run_id, rank, step from marks where restored),
ends as (
    select tried.run_id, rank, attempt, step, min(seq) as seq, min(time_ns) as time_ns
    from checkpoints
    join tried using (attempt)
    anti join marks using (attempt, step)
    where kept and step = redone_from_step
    group by all
    having bool_or(part = 'loop.json')
),
marked as (
    select attempt, min(seq) as seq, min(time_ns) as time_ns
    from marks
    semi join restored using (run_id, rank, step)
    where step = redone_from_step
    group by attempt
    union all
    select attempt, seq, time_ns from ends semi join restored using (run_id, rank, step)
    union all
    select attempt, null, null from ends anti join restored using (run_id, rank, step)
),
work as not materialized (
    select attempt, seq, step, time_ns, true as trains from exposures
    union all select attempt, seq, step, time_ns, true from acceptances
    union all select attempt, seq, step, time_ns, true from updates
    union all select attempt, seq, step, time_ns, purpose = 'train' from forwards
    union all select attempt, seq, step, time_ns, purpose = 'train' from backwards
    union all select attempt, seq, step, time_ns, purpose = 'train' from traffic
    union all select attempt, seq, step, time_ns, true from scalars
    union all select attempt, seq, step, time_ns, step is not null from evaluations
    union all select attempt, seq, step, time_ns, false from checkpoints
),
last_kept as materialized (
    -- When nothing was resumed the right side is empty, and DuckDB abandons the scan.
    select attempt, max(seq) as seq, arg_max(time_ns, seq) as time_ns
    from work
    join redone using (attempt)
    where step < redone_from_step
    group by attempt
),
first_lost as (
    select attempt, min(work.seq) as seq
    from work
    join redone using (attempt)
    left join last_kept using (attempt)
    where trains and work.seq > coalesce(last_kept.seq, -1)
    group by attempt
)
select
    run_id, attempt, role, rank, number, in_lineage,
    case when not in_lineage then 0 when marked.attempt is null then redone_from_step end as lost_from_step,
    case
        when in_lineage and marked.seq is not null then marked.seq
        when lost_from_step is null then null
        when coalesce(resume_from, 0) >= lost_from_step then 0
        else first_lost.seq
    end as lost_from_seq,
    if(lost_from_step is null, coalesce(marked.time_ns, end_ns), greatest(start_ns, last_kept.time_ns)) as kept_until_ns
from tried
left join marked using (attempt)
left join last_kept using (attempt)
left join first_lost using (attempt);
