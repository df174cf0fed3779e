-- One row per interval that a meter measured. Gaps are left out, and time that was read twice counts once.
create view meter_intervals as
select meter, start_ns, end_ns, energy_uj, start_w, end_w, stretch
from intervals_of(false);
