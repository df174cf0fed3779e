-- Each run's energy under each meter, or each calibrated one. Each moment is split equally among its runs.
-- A meter's running total is looked up once at each start and end, so no run is joined to its readings.
create macro energy_of(only_calibrated) as table
with edges as materialized (
    select
        meter, grade, run_id, sees_whole_run, unnest([start_ns, end_ns]) as time_ns, unnest([1, -1]) as change
    from spans_of(only_calibrated)
),
changes as (
    select meter, time_ns, sum(sum(change)) over (partition by meter order by time_ns) as n_runs
    from edges
    group by meter, time_ns
),
intervals as materialized (
    select meter, start_ns, end_ns, energy_uj, start_w, end_w, stretch, earlier_uj, earlier_ns
    from intervals_of(only_calibrated)
),
-- Not an ASOF join: DuckDB cannot see how many events there are, and would compare every pair.
located as (
    select
        meter, time_ns, n_runs,
        max(start_ns) over (
            partition by meter order by time_ns, start_ns nulls last rows unbounded preceding
        ) as interval_ns
    from (from changes union all by name select meter, start_ns as time_ns, start_ns from intervals)
    qualify n_runs is not null
),
dials as (
    select
        located.meter, time_ns, n_runs,
        least(time_ns, end_ns) - start_ns as inside_ns,
        coalesce(earlier_ns + inside_ns, 0) as measured_ns,
        coalesce(
            earlier_uj + energy_within(energy_uj, inside_ns / (end_ns - start_ns), start_w, end_w), 0
        ) as measured_uj,
        -- Gap k follows stretch k. These are the first gap after this moment and the last one before it.
        coalesce(stretch, 0) as next_gap,
        coalesce(stretch - (time_ns <= end_ns)::int, 0) as last_gap
    from intervals
    right join located on located.meter = intervals.meter and interval_ns = start_ns
),
slices as (
    select
        meter, time_ns, measured_ns, next_gap, last_gap,
        -- Whole picojoules, so that the running sum is exact.
        (measured_uj - lag(measured_uj) over timeline) * 1000000
            // nullif(lag(n_runs) over timeline, 0) as share_pj,
        lag(n_runs) over timeline > 1 and measured_ns > lag(measured_ns) over timeline as shared
    from dials
    window timeline as (partition by meter order by time_ns)
),
running as (
    select
        meter, time_ns, measured_ns, next_gap, last_gap,
        sum(coalesce(share_pj, 0)) over timeline as share_pj,
        count(*) filter (shared) over timeline as n_shared
    from slices
    window timeline as (partition by meter order by time_ns)
)
select
    run_id, meter, grade,
    sum(-change * share_pj) / 1e12 as joules,
    -sum(change * measured_ns) / 1e9 as seconds,
    joules / seconds as mean_w,
    sum(change * measured_ns) / sum(change * time_ns) as coverage,
    sum(if(change = 1, -next_gap, last_gap + 1))::bigint as n_gaps,
    -sum(change * n_shared) > 0 as apportioned,
    bool_and(sees_whole_run) as sees_whole_run
from edges
join running using (meter, time_ns)
group by run_id, meter, grade
having -sum(change * measured_ns) > 0;
