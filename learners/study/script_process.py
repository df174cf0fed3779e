"""Running one script of a study to its end, in a worker process."""

import fcntl
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from trainledger.learners.study.parting import at_death
from trainledger.learners.study.script_code import digest_of
from trainledger.ledger.jobs.replaying import PLACEMENT_VARIABLE, REDIRECT_VARIABLE, Placement
from trainledger.ledger.leaves.recipes.neighbours import OUTPUT
from trainledger.ledger.messages.errors import BadInput, WriteFailed
from trainledger.ledger.store.attempts import earlier_attempts
from trainledger.ledger.store.folder import MARKER, make_inside, refuse_link

_THREAD_VARIABLES = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"
_DYING_S, _POLL_S = 10.0, 0.02


@dataclass
class Workplace:
    """What a study's scripts share. They run in `folder`, each with so many `threads` unless the user has set some.

    `code` has the registered digest of each file that the runs are known to use.
    """

    folder: Path
    threads: int | None = None
    code: dict[Path, str] = field(default_factory=dict)


class Launch(NamedTuple):
    placement: Placement
    command: list[str]


def output_file(ledger: Path, run_id: str) -> Path:
    return ledger / OUTPUT / f"{run_id}.log"


def run_script(workplace: Workplace, launch: Launch) -> int:
    """Return the script's exit status. Nothing that it started is left alive."""
    placed, ledger = launch.placement, Path(launch.placement.folder)
    for needed in (workplace.folder, ledger / MARKER):
        if not needed.exists():
            raise BadInput(
                f"a worker on {os.uname().nodename} cannot see {needed}. Every worker needs the study's folder "
                "and the ledger, at the same paths"
            )
    for path, digest in workplace.code.items():
        if digest_of(path) != digest:
            raise BadInput(f"{path} has changed since the study was registered. Restore it to continue")

    def end_own() -> None:
        end_processes(lambda each: (each.folder, each.run_id) == (placed.folder, placed.run_id))

    with open_locked(output_file(ledger, placed.run_id), while_held=end_own) as output:
        earlier = tuple(each.attempt for each in earlier_attempts(ledger, placed.run_id))
        environment = _environment(workplace, msgspec.structs.replace(placed, earlier=earlier))
        at_death.append(end_own)
        try:
            return subprocess.call(
                launch.command,
                cwd=workplace.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        except OSError as error:
            raise BadInput(f"cannot run {shlex.join(launch.command)}: {error.strerror}") from None
        finally:
            end_own()
            at_death.remove(end_own)


def open_locked(path: Path, while_held: Callable[[], object]) -> IO[bytes]:
    """Open a file to append to, once no other process has it so, wherever files can be locked.

    A script inherits the lock with its output, so the next try waits for an earlier one even on another machine.
    """
    try:
        make_inside(path.parent)
        refuse_link(path)
        file = path.open("ab")
    except OSError as error:
        raise WriteFailed(f"{path}: cannot be written: {error.strerror}") from None
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            try:
                while_held()
            except BaseException:
                file.close()
                raise
            time.sleep(5 * _POLL_S)
            continue
        except OSError:
            pass
        return file


def end_processes(is_meant: Callable[[Placement], bool]) -> None:
    """Kill this machine's processes that a study started for the runs that are meant, and wait until they are gone.

    They are known by the placement that they inherit, since a launcher such as torchrun gives each rank a session.
    """
    deadline = time.monotonic() + _DYING_S
    while (found := [pid for pid, placed in _placed() if is_meant(placed)]) and time.monotonic() < deadline:
        # All are stopped first, or one rank would record the death of another as its own failure.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in found:
                with suppress(OSError):
                    os.kill(pid, number)
        time.sleep(_POLL_S)


def _placed() -> Iterator[tuple[int, Placement]]:
    prefix = f"{PLACEMENT_VARIABLE}=".encode()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, msgspec.DecodeError):
            for entry in (process / "environ").read_bytes().split(b"\0"):
                if entry.startswith(prefix):
                    yield int(process.name), msgspec.json.decode(entry.removeprefix(prefix), type=Placement)


def _environment(workplace: Workplace, placed: Placement) -> dict[str, str]:
    """`python` in a command is the one that runs trainledger, also if its environment was not activated."""
    environment = {name: value for name, value in os.environ.items() if name != REDIRECT_VARIABLE}
    if workplace.threads and environment.keys().isdisjoint(_THREAD_VARIABLES):
        environment |= dict.fromkeys(_THREAD_VARIABLES, str(workplace.threads))
    return environment | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
        "PWD": str(workplace.folder),
        "PYTHONUNBUFFERED": "1",
        PLACEMENT_VARIABLE: msgspec.json.encode(placed).decode(),
    }
