-- Each known fact (run_id, seq, comparison, precedence, entry, value) that another run shares an entry with.
-- The commonest value is `expected`, so that the odd run out is the one named. Where they differ, `detail` says so.
create macro against_peers(facts) as table
with counted as (
    select
        run_id, seq, comparison, precedence, entry, value,
        count(*) over (partition by comparison, entry, value) as votes
    from query_table(facts)
    where value is not null
),
agreed as (
    select
        comparison, entry, arg_max(value, (votes, -precedence, -seq)) as expected,
        arg_max(run_id, (votes, -precedence, -seq)) as peer_id
    from counted
    group by comparison, entry
    having count(*) > 1
)
select
    run_id, seq, entry, peer_id,
    case when value != expected then format('{}: {}, but {} in run {}', entry, value, expected, peer_id) end
        as detail
from counted
join agreed using (comparison, entry);
