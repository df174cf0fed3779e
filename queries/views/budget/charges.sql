-- One row per started run and run that it pays for: itself, its pilots and members, and its whole search.
create view charges as
with recursive links as materialized (
    select distinct run_id, role in ('pilot', 'member') as is_child, role, parent_id, search_id
    from run_starts
),
debts as materialized (
    select parent_id as payer_id, run_id as charged_id, false as is_search from links where is_child
    union
    select run_id, search_id, true
    from links
    where search_id is not null and not is_child and role != 'transplant'
),
reached as (
    select run_id, run_id as charged_id, false as through_search from links
    union
    select run_id, debts.charged_id, through_search or is_search
    from reached
    join debts on payer_id = reached.charged_id
)
select run_id, charged_id, bool_and(through_search) as through_search
from reached
group by run_id, charged_id;
