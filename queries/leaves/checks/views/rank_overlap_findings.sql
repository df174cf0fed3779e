-- One row per job with named batches on several ranks. It has a `detail` if two ranks had one batch at one step.
-- Batches with no step are matched by their place in each rank's order.
create view rank_overlap_findings as
with placed as (
    select
        run_id, rank, task, seq, batch,
        coalesce(step, row_number() over (partition by run_id, rank, task order by number, seq) - 1) as step
    from job_batches
    semi join (select distinct run_id from examined_jobs where rank > 0) using (run_id)
),
shared as (
    select run_id, step, min(rank) as low_rank, max(rank) as high_rank, arg_max(seq, rank) as seq
    from placed
    group by run_id, task, step, batch
),
counted as (
    select
        run_id, count(distinct step) as n_steps, count(distinct step) filter (low_rank < high_rank) as n_shared,
        min({'step': step, 'low_rank': low_rank, 'high_rank': high_rank, 'seq': seq})
            filter (low_rank < high_rank) as first_shared
    from shared
    group by run_id
    having min(low_rank) < max(high_rank)
)
select
    run_id, first_shared.seq as seq,
    case when n_shared > 0 then format(
        'ranks had the same batch in {} of {} steps, first ranks {} and {} at step {}. '
        'Unless they split the model, give each its own share of the data',
        n_shared, n_steps, first_shared.low_rank, first_shared.high_rank, first_shared.step
    ) end as detail
from counted;
