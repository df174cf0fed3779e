-- One row per registered plan. A later plan under a name already taken is a new study, `name@digest`.
-- Kept.
create view studies as
with plans as (
    select
        digest as plan,
        arg_min(study, time_ns) as name,
        min(time_ns) as registered_ns,
        try_cast(arg_min(document, time_ns) as json) as document
    from registrations
    group by digest
)
select
    plan,
    case when row_number() over (partition by name order by registered_ns, plan) = 1
        then name else name || '@' || left(plan, 8)
    end as study,
    registered_ns,
    try_cast(document ->> '$.study.scoring.horizon' as bigint) as horizon,
    try_cast(document ->> '$.study.scoring.threshold' as double) as threshold,
    try_cast(document ->> '$.study.scoring.streak' as bigint) as streak,
    document
from plans;
