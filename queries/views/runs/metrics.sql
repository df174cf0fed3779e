-- One row per logged scalar, of every attempt.
create view metrics as
select run_id, step, unnest(names) as name, unnest("values") as value, attempt, seq, time_ns
from scalars;
