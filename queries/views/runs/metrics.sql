-- One row per logged scalar. It is `lost` if a later attempt did its step again.
create view metrics as
select
    scalars.run_id, step, unnest(names) as name, unnest("values") as value,
    coalesce(step >= lost_from_step, false) as lost,
    attempt, seq, time_ns
from scalars
left join (
    select attempt, if(in_lineage, redone_from_step, 0) as lost_from_step from attempts
) using (attempt);
