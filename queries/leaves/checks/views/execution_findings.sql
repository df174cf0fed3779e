-- One row per compared run's precision, and per other way in which its execution differs. `detail` says how.
create view execution_findings as
with described as (
    select
        checked_attempts.run_id, min(seq) as seq,
        string_agg(distinct precision, ' and ' order by precision) as precision,
        string_agg(distinct numerics, ' and ' order by numerics) as numerics,
        string_agg(distinct split_part(device, ':', 1), ' and ' order by split_part(device, ':', 1)) as device
    from environments
    join checked_attempts using (attempt)
    group by checked_attempts.run_id
),
facts as (
    select
        run_id, coalesce(seq, 0) as seq, data_group as comparison, precedence,
        unnest(['precision', 'numerics', 'device', 'ranks']) as entry,
        unnest([precision, numerics, device, world_size::varchar]) as value
    from checked_runs
    left join described using (run_id)
    where role != 'imported'
)
select run_id, seq, detail
from against_peers(facts := 'facts')
where detail is not null or entry = 'precision';
