"""What the person who runs a study should hear of how its methods are treated, without asking."""

from trainledger.queries.engine.session import Session

_UNEQUAL = """
    select detail || if(notice, '', '. Its results will be withheld, unless analysis.unequal lists ' || entry) as text
    from allowance_findings
    where plan = ? and detail is not null
    order by notice, stage, entry, detail
"""
_AT_AN_EDGE = (
    "select detail as text from tuning_findings where plan = ? and detail is not null order by detail"
)


def fairness_notices(session: Session, plan: str) -> list[str]:
    """Return each unequal allowance of the plan that the ledger shows so far, and each doubtful tuning."""
    queries = [_UNEQUAL, _AT_AN_EDGE] if "selection" in session.ledger.tags else [_UNEQUAL]
    return [row["text"] for query in queries for row in session.rows(query, [plan])]
