-- One row per interval that a meter measured, with the meter's totals before it.
-- A reading stored twice counts once. A gap, or a reading that overlaps an earlier one, is left out.
create view meter_intervals as
with measured as (
    select meter, start_ns, end_ns, energy_uj
    from (select distinct meter, start_ns, end_ns, energy_uj from energy_readings)
    where energy_uj is not null and end_ns > start_ns
    qualify start_ns >= coalesce(max(end_ns) over (
        partition by meter order by start_ns, end_ns,
        energy_uj rows between unbounded preceding and 1 preceding
    ), start_ns)
)
select
    meter, start_ns, end_ns, energy_uj,
    (sum(energy_uj) over so_far - energy_uj)::bigint as earlier_uj,
    (sum(end_ns - start_ns) over so_far - (end_ns - start_ns))::bigint as earlier_ns
from measured
window so_far as (partition by meter order by start_ns);
