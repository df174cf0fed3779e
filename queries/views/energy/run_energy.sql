-- One row per run that a calibrated meter covered without a gap.
-- `energy_j` is for a run that was alone. Among several meters, one that saw it alone counts, then by name.
create view run_energy as
select
    run_id, meter,
    if(apportioned, null, joules) as energy_j, if(apportioned, joules, null) as energy_apportioned_j
from energy_of(true)
where sees_whole_run and n_gaps = 0
qualify row_number() over (partition by run_id order by apportioned, meter) = 1;
