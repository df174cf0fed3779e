-- One row per run that a calibrated meter covered without a gap. Among several, the first by name counts.
-- `energy_j` is for a run that was alone. Otherwise each moment's energy is split equally among the runs.
-- A reading that straddles the start or end of a run counts in proportion to the part inside.
create view run_energy as
with spans as materialized (select meter, run_id, start_ns, end_ns, sees_whole_run from metered_spans),
changes as (
    select meter, time_ns, sum(sum(change)) over (partition by meter order by time_ns) as n_runs
    from (select meter, unnest([start_ns, end_ns]) as time_ns, unnest([1, -1]) as change from spans)
    group by meter, time_ns
),
dials as (
    select
        changes.meter, time_ns, n_runs,
        least(time_ns, end_ns) - start_ns as inside_ns,
        coalesce(earlier_ns + inside_ns, 0) as measured_ns,
        coalesce(earlier_uj + energy_uj::hugeint * inside_ns // (end_ns - start_ns), 0) as measured_uj
    from changes
    asof left join meter_intervals on changes.meter = meter_intervals.meter and time_ns >= start_ns
),
slices as (
    select
        meter, time_ns, measured_ns,
        -- Whole picojoules, so that the running sum is exact.
        (measured_uj - lag(measured_uj) over timeline) * 1000000
            // nullif(lag(n_runs) over timeline, 0) as share_pj,
        lag(n_runs) over timeline > 1 as shared
    from dials
    window timeline as (partition by meter order by time_ns)
),
running as materialized (
    select
        meter, time_ns, measured_ns,
        sum(coalesce(share_pj, 0)) over timeline as share_pj,
        count(*) filter (shared) over timeline as n_shared
    from slices
    window timeline as (partition by meter order by time_ns)
),
covered as (
    select
        run_id, spans.meter,
        sum(closing.share_pj - opening.share_pj) / 1e12 as joules,
        bool_and(closing.n_shared = opening.n_shared) as alone
    from spans
    join running as opening on opening.meter = spans.meter and opening.time_ns = start_ns
    join running as closing on closing.meter = spans.meter and closing.time_ns = end_ns
    group by run_id, spans.meter
    having bool_and(sees_whole_run and closing.measured_ns - opening.measured_ns = end_ns - start_ns)
)
select run_id, meter, if(alone, joules, null) as energy_j, if(alone, null, joules) as energy_apportioned_j
from covered
qualify row_number() over (partition by run_id order by alone desc, meter) = 1;
