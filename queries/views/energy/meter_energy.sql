-- One row per meter: all that it measured, whichever runs were going on.
-- `coverage` is the measured share of the time from its first reading to its last.
create view meter_energy as
with totals as (
    select
        meter, sum(energy_uj) / 1e6 as joules, sum(end_ns - start_ns) as measured_ns,
        max(stretch) - 1 as n_gaps, min(start_ns) as first_ns, max(end_ns) as last_ns
    from meter_intervals
    group by meter
)
select
    meter, grade, joules, measured_ns / 1e9 as seconds, joules / seconds as mean_w,
    measured_ns / (last_ns - first_ns) as coverage, n_gaps, first_ns as start_ns, last_ns as end_ns,
    boundary, calibration, host
from declared_meters
full join totals using (meter);
