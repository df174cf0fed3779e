-- One row per run with checkpoints: the digest of all learned state in its lineage's last checkpoint.
-- It is the SHA-256 of a line `part digest` for each learned part, in the byte order of the parts.
-- Cached.
create view final_states as
with last_set as (
    select
        lineage.run_id, part, digest, learned, position, step, rank, number, seq,
        if(role = 'job', [coalesce(step, -1), coalesce(position, -1)], [coalesce(position, -1)]) as moment
    from checkpoints
    left join lineage using (attempt)
    where in_lineage and not coalesce(step >= lost_from_step, seq >= lost_from_seq, false)
    qualify moment = max(moment) over (partition by lineage.run_id)
),
parts as (
    select
        run_id, part, arg_max(digest, (-rank, number, seq)) as digest, max(position) as position,
        max(step) as step
    from last_set
    where learned
    group by run_id, part
)
select
    run_id,
    sha256(string_agg(part || ' ' || digest || chr(10), '' order by part)) as digest,
    max(position) as position,
    max(step) as step
from parts
group by run_id;
