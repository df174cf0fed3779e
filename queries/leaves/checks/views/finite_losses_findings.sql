-- One row per job or import that recorded a loss. It has a `detail` if one that is not lost work was not finite.
-- A loss is that of an update that was applied, or a metric with the word `loss` in its name.
create view finite_losses_findings as
with losses as (
    select attempt, seq, step, 'the loss of an update' as name, loss as value from updates where not skipped
    union all
    select attempt, seq, step, name, value
    from metrics
    where regexp_matches(name, '(?i:loss(es)?)([^a-z]|$)')
),
counted as (
    select
        run_id, count(*) as n_losses, count(*) filter (not isfinite(value)) as n_bad,
        arg_min({'seq': seq, 'step': step, 'name': name, 'value': value}, (step, number, seq, rank, name))
            filter (not isfinite(value)) as first_bad
    from losses
    join examined_jobs using (attempt)
    where value is not null and not coalesce(step >= lost_from_step, seq >= lost_from_seq, false)
    group by run_id
)
select
    run_id, first_bad.seq as seq,
    case when n_bad > 0 then concat(
        n_bad, ' of ', n_losses, ' losses are not finite. First, ', first_bad.name, ' was ',
        if(isnan(first_bad.value), 'NaN', first_bad.value::varchar), ' at step ' || first_bad.step
    ) end as detail
from counted;
