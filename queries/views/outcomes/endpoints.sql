-- One row per started run and endpoint, such as `mean_final` or `bwt:a`, with its unit and better direction.
-- A figure over tasks covers those of the run's order, or with no order all that it scored. It is NULL
-- unless each has a finite value and all share one metric.
create view endpoints as
with by_task as materialized (
    select
        run_id, task, censored,
        position is not null or count(position) over (partition by run_id) = 0 as in_order,
        unnest(['final', 'post', 'bwt', 'forgetting', 'n_star']) as measure,
        unnest([final, post, bwt, forgetting, n_star]) as value,
        unnest([metric, metric, metric, metric, 'examples']) as unit
    from task_outcomes
),
over_tasks as materialized (
    select
        run_id, measure,
        if(min(unit) = max(unit), min(unit), null) as shared_unit,
        bool_and(coalesce(isfinite(value), false)) and shared_unit is not null as defined,
        if(defined, avg(value order by task), null) as mean,
        if(defined, min(value), null) as lowest
    from by_task
    where in_order and measure != 'n_star'
    group by run_id, measure
),
measured as (
    select run_id, measure || ':' || task as endpoint, measure, value, unit
    from by_task
    where measure != 'n_star' or censored is not null
    union all
    select run_id, 'mean_' || measure, measure, mean, shared_unit from over_tasks
    union all
    select run_id, 'worst_final', measure, lowest, shared_unit from over_tasks where measure = 'final'
),
rules as materialized (select plan, endpoint, unit, direction from endpoint_rules)
select
    run_id, measured.endpoint, value,
    coalesce(own.unit, grouped.unit, measured.unit) as unit,
    coalesce(
        own.direction, grouped.direction, if(measure in ('forgetting', 'n_star'), 'lower', 'higher')
    ) as direction
from measured
left join (select run_id, min(plan) as plan from run_starts group by run_id) as cited using (run_id)
left join rules as own on own.plan = cited.plan and own.endpoint = measured.endpoint
left join rules as grouped on grouped.plan = cited.plan and grouped.endpoint = measure;
