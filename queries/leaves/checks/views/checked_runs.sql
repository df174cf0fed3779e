-- One row per run that the contract checks examine, with the groups in which it is compared.
-- Runs with one `orders_group` differ only in order; those with one `data_group`, also in method or cuts.
-- After `set variable chosen_runs = ['ID', ...]`, it is those runs alone, all in one group.
-- Where a group is evenly split, the run with the lowest `precedence` sets what is expected.
-- Kept.
create view checked_runs as
with placed as (
    select
        run_id, role, plan, study, family, stage, method, cuts, seed, "order", task_order, world_size, start_ns,
        list_position(getvariable('chosen_runs')::varchar[], run_id) as choice,
        json_array(role, study, family, stage, method, cuts, seed)::varchar as cell_and_seed
    from runs
    where if(
        getvariable('chosen_runs') is null,
        status = 'completed' and role in ('planned', 'job', 'imported')
            and run_id not in (select run_id from intruders),
        choice is not null and n_attempts > 0
    )
)
select
    run_id, role, plan, family, method, cuts, seed, "order", task_order, world_size,
    case
        when choice is not null then 'chosen'
        when role = 'planned' then cell_and_seed
        when task_order is not null and min(task_order) over paired != max(task_order) over paired
            then cell_and_seed
        else run_id
    end as orders_group,
    if(choice is null and role = 'planned', json_array(study, family, stage, seed)::varchar, orders_group)
        as data_group,
    row_number() over (order by choice, start_ns, run_id) as precedence
from placed
window paired as (partition by cell_and_seed);
