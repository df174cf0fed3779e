"""Running a job's command into a scratch ledger, whole or for one span."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec

from trainledger.ledger.events.state import INDEX_PART
from trainledger.ledger.jobs.placement import placement_of
from trainledger.ledger.jobs.replaying import (
    REDIRECT_VARIABLE,
    REQUEST_FILE,
    KeptState,
    Request,
    config_digest,
    labels_of,
)
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.folder import create_ledger
from trainledger.ledger.store.reader import Ledger
from trainledger.replay.records.catalogue import Catalogue
from trainledger.replay.records.history import History, Span
from trainledger.replay.scripts.protection import protected
from trainledger.replay.scripts.scratch import temporary_folder

STARTUP = Path(__file__).with_name("startup")
SCRIPTED_CLOCK = {"TRAINLEDGER_SCRIPTED_CLOCK": "1"}

_LOGGED_BYTES = 1 << 20


class Replay(NamedTuple):
    """The runs that a command made and that could be the one under review. `failure` says how it failed, if it did."""

    runs: list[History]
    failure: str | None


class Script(ExitStack):
    """A command that can be run many times. Its scratch ledgers last until this is closed.

    `launcher` is a command, such as an emulator, to start it under. The end of its output is added to the file `log`.
    """

    def __init__(
        self,
        command: Sequence[str],
        launcher: Sequence[str] = (),
        recorded: History | None = None,
        log: Path | None = None,
    ) -> None:
        super().__init__()
        if isinstance(command, str) or not command:
            raise BadInput(f"expected a command as a list of its words, found {command!r}")
        self._command = (
            [*launcher, shutil.which(command[0]) or command[0], *command[1:]] if launcher else command
        )
        self._log, self._request, self._configs = log, Request(is_audit=True), list[str]()
        self._scratch: Path | None = None
        if recorded:
            start = recorded.shares[0].recorded.attempt.start
            alike = {
                run_id: each for run_id, each in recorded.other_starts if labels_of(each) == labels_of(start)
            }
            own_configs = {config_digest(each.attempt.start) for each in recorded.attempts}
            others = frozenset({*alike, *map(config_digest, alike.values())} - own_configs)
            placed = placement_of(recorded.catalogue.ledger, recorded.run_id, start)
            self._request = Request(True, recorded.run_id, labels_of(start), others=others, placement=placed)
            self._configs = [each.attempt.start.config or "" for each in recorded.attempts]

    def run(
        self, span: Span, source: History | None = None, variables: Mapping[str, str] = {}, **requested: Any
    ) -> Replay:
        """Run the command over a span, which begins from the state that `source` kept.

        `variables` are added to its environment, and `requested` to the fields of its `Request`.
        """
        starts = {}
        if span.first is not None and source is not None:
            starts = {rank: kept_state(source, rank, span.first) for rank in source.events}
        request = msgspec.structs.replace(self._request, starts=starts, stop_at=span.last, **requested)
        self._scratch = self._scratch or self.enter_context(temporary_folder())
        ledger = Path(tempfile.mkdtemp(dir=self._scratch), "ledger")
        create_ledger(ledger)
        with tempfile.TemporaryFile() as output:
            failure = self.execute(ledger, request, {REDIRECT_VARIABLE: str(ledger), **variables}, output)
            output.seek(max(0, output.seek(0, os.SEEK_END) - _LOGGED_BYTES))
            printed = output.read(_LOGGED_BYTES)
        if self._log:
            with self._log.open("ab") as log:
                log.write(printed)
        if failure and (lines := printed.decode(errors="replace").strip().splitlines()):
            failure += f", after printing: {lines[-1][:300]}"
        made = Catalogue(Ledger(ledger))
        return Replay([History(made, run_id) for run_id in self._likeliest(made)], failure)

    def execute(
        self, ledger: Path, request: Request, variables: dict[str, str], output: IO[bytes]
    ) -> str | None:
        """Run the command to its end, and say how it failed, if it did."""
        (ledger / REQUEST_FILE).write_bytes(msgspec.json.encode(request))
        path = os.pathsep.join(filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")]))
        status = self._call(ledger.parent, os.environ | variables | {"PYTHONPATH": path}, output)
        for left in ledger.parent.iterdir():  # What the script wrote may be large.
            if left != ledger:
                shutil.rmtree(left, ignore_errors=True)
        return f"exited with {status}" if status else None

    def _call(self, scratch: Path, environment: dict[str, str], output: IO[bytes]) -> int:
        if not shutil.which(self._command[0]):
            raise BadInput(f"cannot run {shlex.join(self._command)}: there is no such program")
        command, folder = protected(self._command, scratch, [*self._configs, *os.environ.values()])
        return subprocess.call(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )

    def _likeliest(self, made: Catalogue) -> list[str]:
        """A script may make several runs: those with this one's id, or else its labels, or else all of them."""
        if self._request.run_id in made.runs:
            return [str(self._request.run_id)]
        alike = [
            run_id
            for run_id, own in made.runs.items()
            if labels_of(own[0].attempt.start) == self._request.labels
        ]
        return alike or list(made.runs)


def kept_state(history: History, rank: int, step: int) -> KeptState:
    return KeptState(
        str(history.folder.resolve()), step, history.kept_files(rank, step)[INDEX_PART]["digest"]
    )
