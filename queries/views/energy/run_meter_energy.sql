-- One row per run and meter that measured any of it, under the meter's own grade.
-- `joules` and `seconds` are for the measured time alone, which is the share `coverage` of the run.
-- `apportioned` joules include an equal share of time in which other runs worked under the same meter.
create view run_meter_energy as
select run_id, meter, grade, joules, seconds, mean_w, coverage, n_gaps, apportioned, sees_whole_run
from energy_of(false);
