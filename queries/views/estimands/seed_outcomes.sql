-- One row per cell, endpoint, order and seed: the finite value that estimands use. Repeats are averaged.
-- Only completed runs with an order enter: planned ones, imports and jobs, and never a child run.
create view seed_outcomes as
select
    study, family, stage, method, cuts, endpoint, task_order, "order", seed,
    avg(value order by value) as value,
    count(*) as n_runs
from endpoints
join runs using (run_id)
where status = 'completed' and role in ('planned', 'imported', 'job') and parent_id is null
    and task_order is not null and isfinite(endpoints.value)
group by study, family, stage, method, cuts, endpoint, task_order, "order", seed;
