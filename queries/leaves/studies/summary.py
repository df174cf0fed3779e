"""What commands print when they have recorded something."""

import pyarrow as pa

from trainledger.ledger.leaves.studies.plan import CUTS
from trainledger.ledger.store.reader import Folder
from trainledger.queries.engine.session import Session

_SUMMARY = """
    select
        family, stage, method, cuts, n_orders as orders, round(mean_final, 4) as mean_final,
        round(order_range, 4) as order_range, round(order_sd, 4) as order_sd, best_order, worst_order
    from order_summary join studies using (study)
    where plan = ? and cuts in ('none', ?)
    order by family, stage, method, cuts desc
"""
_FAILURES = """
    select method, count(*), min(reason) from runs
    where plan = ? and status = 'failed' and role = 'planned'
    group by method order by method
"""
_TRANSPLANT = """
    select run_id, status, endpoint, value, recipient_value, donor_value, change, distance_to_donor
    from runs
    left join (from transplant_effects where contains(endpoint, 'final')) using (run_id)
    where run_id = ?
    order by endpoint
"""


def study_summary(session: Session, plan: str) -> pa.Table:
    return session.table(_SUMMARY, [plan, "+".join(CUTS)])


def failure_reasons(session: Session, plan: str) -> list[tuple[str, int, str]]:
    """For each method with failed runs: how many, and one reason."""
    return [tuple(row.values()) for row in session.rows(_FAILURES, [plan])]


def transplant_summary(folder: Folder, run_id: str) -> pa.Table:
    with Session(folder) as session:
        return session.table(_TRANSPLANT, [run_id])
