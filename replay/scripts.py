"""Auditing an ordinary job: the reviewer's own command runs into a scratch ledger, and the runs are compared."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ledger.errors import BadInput
from ledger.jobs.run import REDIRECT_VARIABLE
from ledger.store.folder import create_ledger
from ledger.store.reader import Folder, Ledger
from ledger.store.verify import verify
from replay.catalogue import Catalogue
from replay.diff import TIMINGS, Parting, Side, first_parting
from replay.verdicts import Finding


def audit_script(ledger: Folder, run: str, command: Sequence[str], *, ignore: Sequence[str] = ()) -> Finding:
    """Run `command`, with every `start_run` in it redirected, and compare its run with the recorded one."""
    verify(ledger)
    catalogue = Catalogue(Ledger(ledger))
    recorded = Side(catalogue, catalogue.find(run))
    if (role := catalogue.runs[recorded.run_id][0].attempt.start.role) != "job":
        raise BadInput(
            f"run {recorded.run_id} has the role {role!r}; a command can only audit an ordinary job"
        )
    with tempfile.TemporaryDirectory(prefix="trainledger-") as scratch:
        create_ledger(Path(scratch))
        try:
            status = subprocess.run(
                command, env=os.environ | {REDIRECT_VARIABLE: scratch}, stdout=2, check=False
            ).returncode
        except OSError as error:
            raise BadInput(f"cannot run {shlex.join(command)}: {error.strerror}") from None
        again = Catalogue(Ledger(scratch))
        if not again.runs:
            return Finding(
                recorded.run_id, "not_replayable", f"the command started no run, and exited with {status}"
            )
        findings = [
            _compared(recorded, Side(again, run_id), ignore, status) for run_id in _likeliest(recorded, again)
        ]
    return max(findings, key=lambda each: (each.verdict == "exact", each.seq or 0))


def _likeliest(recorded: Side, again: Catalogue) -> list[str]:
    """A script may make several runs: those with this one's id, or else its labels, or else all of them."""

    def labels(catalogue: Catalogue, run_id: str) -> tuple[object, ...]:
        start = catalogue.runs[run_id][0].attempt.start
        return start.name, start.method, start.seed, start.order

    if recorded.run_id in again.runs:
        return [recorded.run_id]
    return [run_id for run_id in again.runs if labels(again, run_id) == labels(*recorded)] or list(again.runs)


def _compared(recorded: Side, again: Side, ignore: Sequence[str], status: int) -> Finding:
    parting = first_parting(recorded, again, ignore)
    if parting is None:
        return Finding(
            recorded.run_id, "exact", f"logged names like {', '.join((*TIMINGS, *ignore))} were not compared"
        )
    where = "" if parting.step is None else f" at step {parting.step}"
    tensor = (
        f"; the first tensor to differ is {parting.part}, seen at step {parting.part_step}"
        if parting.part
        else ""
    )
    detail = f"differs first in its {parting.cause}{where} ({parting.event}): {parting.detail}{tensor}"
    place = parting.seq, parting.event, parting.part
    if status and parting.cause == "length":
        return Finding(
            recorded.run_id, "not_replayable", f"the command exited with {status}; {detail}", *place
        )
    if _may_be_the_machine(parting, recorded, again):
        return Finding(
            recorded.run_id, "inconclusive", f"{detail}; it ran on another processor or versions", *place
        )
    return Finding(recorded.run_id, "mismatch", detail, *place)


def _may_be_the_machine(parting: Parting, *sides: Side) -> bool:
    environments = [side.catalogue.runs[side.run_id][0].environment for side in sides]
    return (
        parting.cause == "arithmetic"
        and len({each and (each.processor, each.versions) for each in environments}) > 1
    )
