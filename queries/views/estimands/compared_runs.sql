-- One row per run that estimands use: completed, with an order, and not a child of another run.
create view compared_runs as
select run_id, study, family, stage, method, cuts, task_order, "order", seed, search_id
from runs
where status = 'completed' and role in ('planned', 'imported', 'job') and parent_id is null
    and task_order is not null;
