-- One row per cell, endpoint and pair of orders: `tau` is the mean over shared seeds of a's value minus b's.
-- Units: tau, se = endpoint's unit
create view order_effects as
with outcomes as materialized (
    select study, family, stage, method, cuts, endpoint, task_order, seed, value from seed_outcomes
),
paired as (
    select
        a.study, a.family, a.stage, a.method, a.cuts, a.endpoint,
        a.task_order as order_a, b.task_order as order_b,
        list(a.value - b.value order by a.seed) as differences
    from outcomes as a
    join outcomes as b
        on a.study is not distinct from b.study and a.family is not distinct from b.family
        and a.stage is not distinct from b.stage and a.method is not distinct from b.method
        and a.cuts = b.cuts and a.endpoint = b.endpoint and a.seed is not distinct from b.seed
        and a.task_order < b.task_order
    group by all
)
select
    study, family, stage, method, cuts, endpoint, order_a, order_b,
    list_avg(differences) as tau,
    sqrt(squared_deviations(differences) / nullif(len(differences) - 1, 0) / len(differences)) as se,
    len(differences) as n_seeds
from paired;
