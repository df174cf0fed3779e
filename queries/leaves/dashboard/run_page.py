"""All that the page of one run shows, besides its charts."""

import re
import shlex
from typing import Any

import msgspec

from trainledger.ledger.leaves.files.fetching import versions_of
from trainledger.ledger.messages.errors import BadInput
from trainledger.queries.leaves.dashboard.audit_commands import audits_of
from trainledger.queries.leaves.dashboard.live import Live, sql_of
from trainledger.queries.leaves.dashboard.run_rows import RunRows
from trainledger.queries.leaves.dashboard.trust import trust_in
from trainledger.queries.leaves.dashboard.wire import plain

MAX_FILES_LISTED = 200


def run_page(live: Live, runs: RunRows, run_id: str) -> dict[str, Any]:
    if run_id not in runs.current("runs"):
        raise BadInput(f"this ledger has no run {run_id!r:.200}")
    session, ledger = runs.session_with_costs({run_id}), live.session.ledger
    page: dict[str, Any] = {}
    for name, query in re.findall(r"^-- (\w+)\n(.*?);$", sql_of("run_page"), re.DOTALL | re.MULTILINE):
        page[name] = session.rows(query, {"run_id": run_id})
    page["run"] = run = page["run"][0]
    recorded = {row["key"] for row in page["config"]}
    given = runs.current("runs")[run_id]["config"]
    page["config"] += [
        {"key": key, "value": text, "is_planned": True} for key, text in given if key not in recorded
    ]
    page["seal"] = trust_in(ledger, run_id)
    page["audits"], page["audit_note"] = audits_of(session, run, page["environment"], page["kept_states"])
    for row in page["environment"]:
        row["command"] = shlex.join(row["command"] or ())
    page["artifacts"] = [
        msgspec.structs.asdict(version)
        | {
            "members": [
                {"name": path, "digest": digest, "size_bytes": size_bytes}
                for path, digest, size_bytes in zip(
                    *((row[key] or [])[:MAX_FILES_LISTED] for key in ("paths", "path_digests", "path_bytes")),
                    strict=False,
                )
            ]
        }
        for version, row in versions_of(ledger, run_id)
    ]
    return dict(plain(page))
