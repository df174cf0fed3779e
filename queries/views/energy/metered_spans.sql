-- One row per calibrated meter, run, and unbroken span of time in which the run worked under that meter.
-- `sees_whole_run` is false if the run also worked on a host that the meter does not measure.
create view metered_spans as
with calibrated as (
    select meter, host, grade, calibration, boundary
    from meters
    qualify row_number() over (partition by meter order by time_ns desc, seq desc) = 1
        and grade = 'calibrated' and calibration != '' and boundary != ''
),
working as (
    select run_id, attempt, host, start_ns, end_ns, count(*) over (partition by run_id) as n_attempts
    from attempts
    where role not in ('member', 'imported') and end_ns > start_ns
),
seen as (
    select
        meter, run_id, attempt, start_ns, end_ns,
        n_attempts = count(*) over (partition by meter, run_id) as sees_whole_run,
        coalesce(start_ns > max(end_ns) over (
            partition by meter, run_id order by start_ns,
            attempt rows between unbounded preceding and 1 preceding
        ), true) as begins_span
    from working
    join calibrated on coalesce(calibrated.host = working.host, true)
)
select
    meter, run_id, min(start_ns) as start_ns, max(end_ns) as end_ns,
    bool_and(sees_whole_run) as sees_whole_run
from (
    select
        meter, run_id, start_ns, end_ns, sees_whole_run,
        sum(begins_span::int) over (partition by meter, run_id order by start_ns, attempt) as span
    from seen
)
group by meter, run_id, span;
