-- One row per change of capacity that has a ceiling or a quota. `detail` is NULL unless it offends.
create view capacity_findings as
with changes as (
    select
        checked_attempts.run_id, rank, time_ns, seq, module, allocated_parameters, quota_parameters,
        allocated_parameters - lag(allocated_parameters, 1, 0) over same_module as allocated_change,
        active_parameters - lag(active_parameters, 1, 0) over same_module as active_change,
        coalesce(quota_parameters, 0) - coalesce(lag(quota_parameters) over same_module, 0) as quota_change,
        number
    from capacities
    join checked_attempts using (attempt)
    join (select attempt, number from attempts) using (attempt)
    window same_module as (partition by checked_attempts.run_id, rank, module order by number, seq)
),
totals as (
    select
        run_id, seq, module, allocated_parameters, quota_parameters,
        sum(allocated_change) over so_far as allocated,
        sum(active_change) over so_far as active,
        sum(quota_change) over so_far as quotas
    from changes
    window so_far as (partition by run_id, rank order by number, seq)
),
pools as (
    select checked_attempts.run_id, min(pool_parameters) as pool
    from admissions
    join checked_attempts using (attempt)
    group by checked_attempts.run_id
),
ceilings as (
    select
        run_id, pool, least(pool, limits['total_parameters']) as total_ceiling,
        limits['active_parameters'] as active_ceiling,
        role = 'planned' and list_contains(string_split(cuts, '+'), 'cap') as needs_quota
    from checked_runs
    left join plan_rules using (plan)
    left join pools using (run_id)
)
select
    run_id, seq,
    case
        when allocated > total_ceiling
            then format('{} parameters are allocated, but the ceiling is {}', allocated, total_ceiling)
        when active > active_ceiling
            then format('{} parameters are active, but the ceiling is {}', active, active_ceiling)
        when allocated_parameters > quota_parameters
            then format('{} holds {} parameters, but its quota is {}', module, allocated_parameters, quota_parameters)
        when needs_quota and quota_parameters is null then format('{} has no quota, under the cap cut', module)
        when quotas > pool then format('the quotas come to {} parameters, but the pool has {}', quotas, pool)
    end as detail
from totals
join ceilings using (run_id)
where needs_quota or coalesce(total_ceiling, active_ceiling, quota_parameters) is not null;
