-- One row per method: it is on the frontier unless a method dominates it that it does not dominate in turn.
create view pareto_frontier as
with winners as materialized (select study, family, stage, method, method_b from dominance where dominates),
outright as (
    select study, family, stage, method_b as method, list_sort(list(a.method)) as dominated_by
    from winners as a
    anti join winners as b
        on a.study is not distinct from b.study and a.family is not distinct from b.family
        and a.stage is not distinct from b.stage
        and a.method = b.method_b and a.method_b = b.method
    group by study, family, stage, method_b
)
select
    own.study, own.family, own.stage, own.method,
    outright.dominated_by is null as on_frontier, coalesce(outright.dominated_by, []) as dominated_by
from (select distinct study, family, stage, method from compared_runs where cuts = 'none') as own
left join outright
    on own.study is not distinct from outright.study
    and own.family is not distinct from outright.family
    and own.stage is not distinct from outright.stage
    and own.method is not distinct from outright.method;
