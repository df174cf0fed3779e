-- One row per cell, endpoint and order: the mean over seeds, and its standard error.
-- Units: mean, se = endpoint's unit
create view order_means as
select
    study, family, stage, method, cuts, endpoint, task_order, "order",
    avg(value order by seed) as mean,
    sqrt(squared_deviations(list(value order by seed)) / nullif(count(*) - 1, 0) / count(*)) as se,
    count(*) as n_seeds
from seed_outcomes
group by study, family, stage, method, cuts, endpoint, task_order, "order";
