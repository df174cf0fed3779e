-- One row per attempt in a lineage, under the run that it trained. A member's is its population's.
create view owned_attempts as
select
    coalesce(parent_id, run_id) as run_id, attempt, rank, lost_from_step, lost_from_seq
from lineage
left join (select attempt, parent_id from run_starts where role = 'member') using (attempt)
where in_lineage;
