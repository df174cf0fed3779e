-- One row per registered plan: its ceilings by name, and how it compares budgets.
-- Kept.
create view plan_rules as
select
    plan,
    try_cast(document -> '$.study.limits' as map(varchar, bigint)) as limits,
    coalesce(try_cast(document -> '$.study.analysis.equal' as varchar[]), []) as also_equal,
    coalesce((document ->> '$.study.analysis.budget') = 'pareto', false) as pareto
from studies;
