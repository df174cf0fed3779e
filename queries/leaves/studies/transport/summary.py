"""What `trainledger run` prints for a transport board."""

import pyarrow as pa

from trainledger.queries.engine.session import Session

_BOARD = """
    pivot (
        select
            arm, if(m = 12, 'm_12', partition) as partition, round(sum(words_right) / sum(words), 4) as share
        from transport_scores join studies using (study) where plan = getvariable('plan') group by all
    ) on partition in ('fit', 'development', 'confirmation', 'parity', 'm_12') using first(share) order by arm
"""


def board_summary(session: Session, plan: str) -> pa.Table:
    session.connection.execute("set variable plan = ?", [plan])
    return session.table(_BOARD)
