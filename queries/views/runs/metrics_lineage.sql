-- One row per logged scalar, leaving out the steps that a later attempt did again.
create view metrics_lineage as
select metrics.run_id, step, metrics.name, value, attempt, seq, time_ns
from metrics
join attempts using (attempt)
where in_lineage and coalesce(step < redone_from_step, true);
