-- One row per run to which a budget rule applies. `detail` lists every rule that it breaks, or is NULL.
-- Under `exp`, each task's batches all go to its own module, with an update for each.
create view budget_findings as
with ruled as materialized (
    select
        run_id, entry, amount, orders_group, precedence, limits[entry] as ceiling,
        entry in ('n_data', 'n_updates', 'n_eval') or list_contains(also_equal, entry) as must_agree,
        coalesce(pareto, false) and orders_group != 'chosen' as pareto
    from budget_entries
    join checked_runs using (run_id)
    left join plan_rules using (plan)
),
facts as (
    select run_id, null::bigint as seq, orders_group as comparison, precedence, entry, amount::varchar as value
    from ruled
    where must_agree and not pareto
),
imposed as materialized (
    select run_id from checked_runs where role = 'planned' and list_contains(string_split(cuts, '+'), 'exp')
),
accepted as (
    select
        wanted.run_id, task, min(seq) filter (module != task) as stray_seq,
        arg_min(module, seq) filter (module != task) as stray_module,
        sum(examples) as n_accepted, count(*) as n_accepting
    from acceptances
    join (select run_id, attempt from checked_attempts semi join imposed using (run_id)) as wanted using (attempt)
    where examples > 0
    group by wanted.run_id, task
),
judged as (
    select run_id, seq, detail from against_peers(facts := 'facts')
    union all
    select run_id, null, if(amount > ceiling, format('{}: {}, but the ceiling is {}', entry, amount, ceiling), null)
    from ruled
    where ceiling is not null or pareto
    union all
    select
        run_id, stray_seq,
        case
            when stray_seq is not null
                then format('module {} accepted examples of {}, under the exp cut', stray_module, task)
            when n_accepted is distinct from n_data
                then format('N[{0},{0}]: {1}, but the target is {2}', task, coalesce(n_accepted, 0), coalesce(n_data, 0))
            when least(coalesce(n_own_updates, 0), n_accepting) != n_batches or n_own_updates != n_batches
                then format(
                    'U[{0},{0}]: {1}, but the target is {2}', task,
                    if(n_accepting < n_batches, n_accepting, coalesce(n_own_updates, 0)), n_batches
                )
        end
    from task_feeds
    full join accepted using (run_id, task)
    semi join imposed using (run_id)
)
select run_id, min(seq) as seq, string_agg(detail, '; ' order by detail) as detail
from judged
group by run_id;
