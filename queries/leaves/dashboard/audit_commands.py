"""The commands that audit a run, as they can be pasted into a shell."""

import os
import shlex
from pathlib import PurePosixPath
from typing import Any

from trainledger.ledger.jobs.masking import MASK
from trainledger.queries.engine.session import Session

Row = dict[str, Any]

_MAX_NAMED = 5
_LAUNCHES = "select len(command) > 0 as can_run, root, home from launches where run_id = $run_id"
_INPUTS = """
    select distinct path from sources
    where run_id = $run_id and not stored and digest is not null and repository is null and path is not null
    order by path
"""


def audits_of(
    session: Session, run: Row, environments: list[Row], kept: list[Row]
) -> tuple[list[tuple[str, str]], str | None]:
    """Return what each audit replays with its command, and what else the reviewer must know."""
    if run["role"] == "imported" or run["status"] == "planned":
        return [], None
    audit = shlex.join(["trainledger", "audit", str(session.ledger.folder), "--run", run["run_id"]])
    if run["role"] != "job":
        return [("Replay the run", audit)], None
    launches = session.rows(_LAUNCHES, {"run_id": run["run_id"]})
    if launches and all(row["can_run"] for row in launches):
        inputs = [row["path"] for row in session.rows(_INPUTS, {"run_id": run["run_id"]})]
        places, are_all_here = _places_of(inputs, launches[-1])
        script = shlex.join(["--run-code", *(word for place in places for word in ("--data", place))])
        note = "These run the code that the ledger holds."
        if not are_all_here:
            note += " Some of its inputs are not where the job read them, so add --data with the folder that has them."
    elif not launches and environments and _can_run(words := environments[0]["command"] or []):
        ranks = ["torchrun", "--standalone", f"--nproc-per-node={run['world_size']}", "--no-python"]
        script = shlex.join(["--", *(ranks if run["world_size"] > 1 else ()), *words])
        note = (
            "The ledger has no copy of the code, so these end in the command that it recorded. "
            "Read that first, and run it in the job's own folder."
        )
        if any(MASK in word for word in words):
            note += f" Put the secret in the place of {MASK}."
    else:
        return (
            [],
            "It recorded no command that can be run again. To audit it, give `trainledger audit` a script of your own.",
        )
    audits = [("Replay the whole job", f"{audit} {script}")]
    if len(kept) > 1:
        audits += [
            (
                "Replay the steps between the last two checkpoints",
                f"{audit} --steps {kept[-2]['step']}:{kept[-1]['step']} {script}",
            ),
            ("Replay a random sample of the steps", f"{audit} --sample 3 {script}"),
        ]
    return audits, note


def _places_of(inputs: list[str], launch: Row) -> tuple[list[str], bool]:
    """Return a few files or folders that hold the inputs which are still in their places, and whether all are."""
    root, home = PurePosixPath(launch["root"] or "/"), PurePosixPath(launch["home"] or "/")
    paths = [home / each[2:] if each.startswith("~/") else root / each for each in inputs]
    places = {
        path for path in paths if path.is_absolute() and "\0" not in str(path) and os.access(path, os.R_OK)
    }
    are_all_here = len(places) == len(set(paths))
    while len(places) > _MAX_NAMED and (depth := max(len(each.parts) for each in places)) > 2:
        places = {each.parent if len(each.parts) == depth else each for each in places}
    return sorted(map(str, places)), are_all_here


def _can_run(command: list[str]) -> bool:
    """A notebook's kernel, a prompt and a script that was piped in have a command that would only wait."""
    return len(command) > 1 and command[-1] != "-" and not any("ipykernel" in word for word in command)
