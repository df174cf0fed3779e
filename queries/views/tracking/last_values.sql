-- One row per run and metric: the `last` of `summaries`, for less than half of its work.
-- Cached by run.
create view last_values as
select run_id, metric, arg_max(value, (step, number, seq)) as "last"
from metric_points
group by run_id, metric, rank
qualify rank = min(rank) over (partition by run_id, metric);
