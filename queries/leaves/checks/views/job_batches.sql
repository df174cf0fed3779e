-- One row per batch that an examined job trained on and named by a digest or by ids. Lost work is left out.
-- A batch that is presented twice within one step, as by a method with two passes, counts once.
create view job_batches as
with named as (
    select
        run_id, rank, number, task, step, seq, examples,
        if(len(example_ids) > 0, hash(list_sort(example_ids)), hash(data_digest)) as batch
    from exposures
    join (select attempt, rank, number, lost_from_step, lost_from_seq from examined_jobs) using (attempt)
    where (data_digest is not null or len(example_ids) > 0)
        and not coalesce(step >= lost_from_step, seq >= lost_from_seq, false)
)
select run_id, rank, number, task, step, batch, min(seq) as seq, max(examples) as examples
from named
group by run_id, rank, number, task, step, batch, if(step is null, seq, null);
