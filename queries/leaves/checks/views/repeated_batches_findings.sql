-- One row per job and rank whose batches are named. It has a `detail` if one came round before its turn.
-- With d different batches of a task, whole epochs show none for the kth time within the first (k − 1) d.
-- An epoch's short last batch can recur by chance, so batches under half the usual size are passed over.
create view repeated_batches_findings as
with batches as materialized (from job_batches),
sized as materialized (
    select run_id, rank, task, number, step, seq, batch
    from batches
    join (select run_id, rank, task, median(examples) as usual from batches group by all) using (run_id, rank, task)
    where 2 * examples >= usual
),
placed as (
    select
        run_id, rank, task, number, step, seq,
        row_number() over (partition by run_id, rank, task order by number, seq) as place,
        row_number() over same_batch as showing,
        lag(step) over same_batch as earlier_step
    from sized
    window same_batch as (partition by batch, run_id, rank, task order by number, seq)
),
judged as (
    select
        run_id, rank, number, step, seq, earlier_step, n_different,
        showing > 1 and (n_different = 1 or place <= (showing - 1) * n_different) as is_early
    from placed
    join (select run_id, rank, task, count(distinct batch) as n_different from sized group by all)
        using (run_id, rank, task)
),
counted as (
    select
        run_id, rank, count(*) as n_batches, count(*) filter (is_early) as n_early,
        arg_min({'seq': seq, 'step': step, 'earlier_step': earlier_step, 'n_different': n_different}, (number, seq))
            filter (is_early) as first_early
    from judged
    group by run_id, rank
)
select
    run_id, first_early.seq as seq,
    case when n_early > 0 then concat(
        n_early, ' of ', n_batches, ' batches', ' on rank ' || nullif(rank, 0),
        if(
            first_early.n_different = 1,
            ' repeat the first, which is right only for full-batch training',
            ' came again before the rest of the data had its turn'
        ),
        '. Step ' || first_early.step || ' has the batch of step ' || first_early.earlier_step
    ) end as detail
from counted;
