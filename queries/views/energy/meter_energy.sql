-- One row per meter: all that it measured, whichever runs were going on.
create view meter_energy as
with declared as (select meter, arg_max(grade, (time_ns, seq)) as grade from meters group by meter)
select
    meter, grade,
    sum(energy_uj) / 1e6 as joules,
    sum(end_ns - start_ns) / 1e9 as seconds,
    joules / seconds as mean_w
from meter_intervals
full join declared using (meter)
group by meter, grade;
