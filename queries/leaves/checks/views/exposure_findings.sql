-- One row per run and task's examples or held-out data examined. `detail` is NULL unless it offends.
-- Counts that differ offend, but equal counts show nothing, and have no row.
create view exposure_findings as
with held_out as materialized (
    select checked_attempts.run_id, task, split, data_digest, min(seq) as seq
    from evaluations
    join checked_attempts using (attempt)
    where purpose in ('score', 'probe') and not coalesce(step >= lost_from_step, seq >= lost_from_seq, false)
    group by checked_attempts.run_id, task, split, data_digest
),
named as (
    -- Only a compared job with no digests needs the ids. With none, DuckDB abandons the scan.
    select
        wanted.run_id, task, min(seq) as seq, bool_and(example_ids is not null) as whole,
        sum(list_sum(list_transform(example_ids, lambda id: hash(id)))) as ids_hash
    from exposures
    join (
        select run_id, attempt, lost_from_step, lost_from_seq
        from checked_attempts
        semi join (select run_id from checked_runs where role = 'job' and orders_group != run_id) using (run_id)
        semi join (select run_id from task_feeds where n_digested < n_batches) using (run_id)
    ) as wanted using (attempt)
    where not coalesce(step >= lost_from_step, seq >= lost_from_seq, false)
    group by wanted.run_id, task
),
shown as (
    select
        run_id, seq, 'batches of ' || task as entry,
        format('{} examples with digests {:016x}', n_data, hash(batches_hash)) as value
    from task_feeds
    join checked_runs using (run_id)
    where n_digested = n_batches or role = 'planned'
    union all
    select run_id, seq, 'example ids of ' || task, format('{:016x}', hash(ids_hash)) from named where whole
    union all
    select run_id, seq, 'number of examples of ' || task, n_data::varchar
    from task_feeds
    semi join (select run_id from checked_runs where role = 'job') using (run_id)
    union all
    select run_id, min(seq), 'set of tasks presented', list_sort(list(task))::varchar
    from task_feeds
    where n_data is not null
    group by run_id
    union all
    select
        run_id, max(seq), format('{} data of {}', split, task),
        string_agg(coalesce(data_digest, 'no digest'), ' and ' order by data_digest)
    from held_out
    join checked_runs using (run_id)
    group by run_id, task, split, role
    having count(data_digest) > 0 or role = 'planned'
    union all
    select run_id, min(seq), 'set of tasks scored', list_sort(list(distinct task))::varchar
    from held_out
    semi join (select run_id from checked_runs where role != 'imported') using (run_id)
    group by run_id
),
facts as (
    select run_id, seq, data_group as comparison, precedence, entry, value
    from shown
    join checked_runs using (run_id)
    union all
    select
        run_id, seq, orders_group, precedence, 'number of updates for ' || task,
        coalesce(n_updates, if(role = 'planned', 0, null))::varchar
    from task_feeds
    join checked_runs using (run_id)
),
compared as materialized (
    select run_id, seq, entry, peer_id, detail
    from against_peers(facts := 'facts')
    where detail is not null or not (starts_with(entry, 'number of ') or starts_with(entry, 'set of '))
),
traced as materialized (
    -- Finding the batch reads the exposures again, so it is done for the first hundred offenders alone.
    select run_id, peer_id, entry, entry[len('batches of ') + 1:] as task
    from compared
    where detail is not null and starts_with(entry, 'batches of ')
    order by run_id, seq
    limit 100
),
batches as materialized (
    select
        wanted.run_id, task, seq, hash(data_digest, examples) as batch,
        row_number() over (partition by wanted.run_id, task, batch order by seq) as copy
    from exposures
    join (
        select run_id, attempt, task, lost_from_step, lost_from_seq
        from checked_attempts
        join (select run_id, task from traced union select peer_id, task from traced) using (run_id)
    ) as wanted using (attempt, task)
    where not coalesce(step >= lost_from_step, seq >= lost_from_seq, false)
),
strays as (
    select traced.run_id, entry, min(own.seq) as seq
    from batches as own
    join traced using (run_id, task)
    anti join batches as peer
        on peer.run_id = peer_id and peer.task = own.task and peer.batch = own.batch and peer.copy = own.copy
    group by traced.run_id, entry
)
select run_id, coalesce(strays.seq, compared.seq) as seq, detail
from compared
left join strays using (run_id, entry);
