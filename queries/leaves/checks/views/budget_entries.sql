-- One row per checked run and counted entry of `budget_own` that it recorded.
-- Kept.
create view budget_entries as
select run_id, entry, amount
from (
    select
        run_id, n_data, n_accepted, n_updates, n_forward, n_backward, n_eval, bytes_read, bytes_written,
        bytes_peak
    from budget_own
    semi join checked_runs using (run_id)
)
unpivot (amount for entry in (
    n_data, n_accepted, n_updates, n_forward, n_backward, n_eval, bytes_read, bytes_written, bytes_peak
));
