-- The part of a reading's energy that falls in the first `fraction` of its time.
-- Power runs in a straight line from `start_w` to `end_w`. A counter gives neither, so it is taken as level.
create macro energy_within(energy_uj, fraction, start_w, end_w) as
case
    when fraction <= 0 then 0
    when fraction >= 1 then energy_uj
    when least(start_w, end_w) >= 0 and start_w + end_w > 0 and isfinite(start_w + end_w)
        then (energy_uj * fraction * (1 + (start_w - end_w) / (start_w + end_w) * (1 - fraction)))::hugeint
    else (energy_uj * fraction)::hugeint
end;
