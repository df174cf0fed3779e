-- One row per run and metric: its last, least and greatest values, and their steps.
-- The last is the one at the highest step, and may be NaN. The extremes leave NaN out, and take the earliest step.
-- Where several ranks log a metric, these are the lowest rank's.
-- Cached by run.
create view summaries as
select
    run_id, metric,
    arg_max(value, (step, number, seq)) as "last",
    min(value) filter (not isnan(value)) as "least",
    max(value) filter (not isnan(value)) as "greatest",
    arg_max_null(step, (step, number, seq)) as last_step,
    arg_min_null(step, (value, step)) filter (not isnan(value)) as least_step,
    arg_min_null(step, (-value, step)) filter (not isnan(value)) as greatest_step,
    count(*) as n_points
from metric_points
group by run_id, metric, rank
qualify rank = min(rank) over (partition by run_id, metric);
