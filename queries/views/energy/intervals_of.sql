-- The measured intervals of every meter, or of calibrated ones, cut so that none overlaps another.
-- Where several processes read one counter, each moment is taken from the reading that began first.
-- `stretch` numbers the unbroken runs of intervals, and `earlier_uj` and `earlier_ns` total those before.
create macro intervals_of(only_calibrated) as table
with readings as (
    select
        meter, start_ns as read_ns, end_ns, energy_uj, start_w, end_w,
        max(end_ns) over (
            partition by meter order by start_ns, end_ns desc, energy_uj, start_w
            rows between unbounded preceding and 1 preceding
        ) as counted_until_ns
    from energy_readings
    where energy_uj is not null and end_ns > start_ns
        and (not only_calibrated or meter in (select meter from declared_meters where grade = 'calibrated'))
),
cut as (
    select
        meter, greatest(read_ns, counted_until_ns) as from_ns, end_ns, end_w,
        (from_ns - read_ns) / (end_ns - read_ns) as counted,
        energy_uj - energy_within(energy_uj, counted, start_w, end_w) as left_uj,
        start_w + (end_w - start_w) * counted as from_w,
        coalesce(read_ns > counted_until_ns, true) as follows_gap
    from readings
    where coalesce(end_ns > counted_until_ns, true)
)
select
    meter, from_ns as start_ns, end_ns, left_uj::bigint as energy_uj, from_w as start_w, end_w,
    (sum(follows_gap::int) over so_far)::bigint as stretch,
    sum(left_uj) over so_far - left_uj as earlier_uj,
    (sum(end_ns - from_ns) over so_far - (end_ns - from_ns))::bigint as earlier_ns
from cut
window so_far as (partition by meter order by from_ns rows unbounded preceding);
