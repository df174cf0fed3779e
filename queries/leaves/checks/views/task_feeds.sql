-- One row per checked run and task: what was presented and updated. `batches_hash` ignores the batches' order.
-- Units: n_data = examples; n_batches, n_digested, n_updates, n_own_updates = steps
-- Kept.
create view task_feeds as
with presented as (
    select
        checked_attempts.run_id, task, min(seq) as seq, sum(examples)::bigint as n_data, count(*) as n_batches,
        count(data_digest) as n_digested, hash(sum(hash(data_digest, examples))) as batches_hash
    from exposures
    join checked_attempts using (attempt)
    where not coalesce(step >= lost_from_step, seq >= lost_from_seq, false)
    group by checked_attempts.run_id, task
),
by_rank as (
    select
        checked_attempts.run_id, task, count(*) as n_updates,
        count(*) filter (not skipped and coalesce(module, task) = task) as n_own_updates
    from updates
    join checked_attempts using (attempt)
    where not coalesce(step >= lost_from_step, seq >= lost_from_seq, false)
    group by checked_attempts.run_id, task, rank
),
updated as (
    select run_id, task, max(n_updates) as n_updates, max(n_own_updates) as n_own_updates
    from by_rank
    group by run_id, task
)
select run_id, task, seq, n_data, n_batches, n_digested, batches_hash, n_updates, n_own_updates
from presented
full join updated using (run_id, task);
