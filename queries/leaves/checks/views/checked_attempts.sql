-- One row per attempt in a checked run's lineage. A member's is its population's.
-- Kept.
create view checked_attempts as
select run_id, attempt, rank, lost_from_step, lost_from_seq
from owned_attempts
semi join checked_runs using (run_id);
