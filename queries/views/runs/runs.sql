-- One row per run, also for a planned run that has not started.
-- A run with several ranks has the worst status among them; `missing_ranks` counts those never heard from.
-- Its `reason` is that of the first rank to end so, since the others then fail for want of it.
-- `config` is the first that the run was given, or the one with which it began again from step 0.
-- `name` is the annotated one, or else the `recorded_name`.
-- Cached by run.
create view runs as
with tried as (
    select
        run_id, rank, number, world_size, status, reason, start_ns, end_ns, in_lineage, role,
        study, plan, family, stage, method, cuts, "order", seed, name, parent_id, search_id,
        if(is_replaced, null, config) as config,
        if(in_lineage, (-rank, number), null) as precedence,
        arg_max(world_size, (order_ns, attempt)) over (partition by run_id) as last_world_size,
        number = max(if(in_lineage, number, null)) over (partition by run_id, rank)
            and (rank < last_world_size or world_size = last_world_size) as decides,
        list_position(['completed', 'interrupted', 'terminated', 'failed', 'running'], status) as severity
    from attempts
    where not intrudes
),
started as (
    select
        run_id,
        arg_max(role, precedence) as role,
        arg_max(study, precedence) as study,
        arg_max(plan, precedence) as plan,
        arg_max(family, precedence) as family,
        arg_max(stage, precedence) as stage,
        arg_max(method, precedence) as method,
        arg_max(cuts, precedence) as cuts,
        arg_max("order", precedence) filter (len("order") > 0) as "order",
        arg_max(seed, precedence) as seed,
        arg_max(status, (severity, -rank)) filter (decides) as status,
        arg_max_null(reason, (severity, -end_ns, -rank)) filter (decides) as reason,
        arg_max(name, precedence) as name,
        arg_min(config, (rank, number)) filter (in_lineage) as config,
        arg_max(config, precedence) as last_config,
        min(config) filter (in_lineage and rank = 0) != max(config) filter (in_lineage and rank = 0) as config_changed,
        arg_max(parent_id, precedence) as parent_id,
        arg_max(search_id, precedence) as search_id,
        max(number) as n_attempts,
        max(last_world_size) as world_size,
        max(last_world_size) - count(*) filter (decides and rank < last_world_size) as missing_ranks,
        min(start_ns) as start_ns,
        max(end_ns) as end_ns
    from tried
    group by run_id
),
known as (
    from started
    union all by name
    select
        run_id, role, plan, family, stage, method, cuts, "order", seed, 'planned' as status,
        0 as n_attempts
    from planned_runs
)
select
    run_id, coalesce(studies.study, known.study) as study, family, stage, method, cuts,
    nullif(array_to_string(
        list_transform("order", lambda task: replace(replace(task, '\', '\\'), '>', '\>')), '>'
    ), '') as task_order,
    seed, status, reason, role, coalesce(labels.name, known.name) as name,
    coalesce("order", []) as "order", plan, parent_id, search_id,
    n_attempts, world_size, missing_ranks, start_ns, if(status = 'running', null, end_ns) as end_ns, config,
    last_config, coalesce(config_changed, false) as config_changed,
    known.name as recorded_name, coalesce(tags, []) as tags, note, coalesce(hidden, false) as hidden
from known
left join run_labels as labels using (run_id)
left join studies using (plan)
qualify row_number() over (partition by run_id order by n_attempts desc) = 1;
