"""Running a stage's recipes in a fresh sandbox, which is given their files and the state that the span begins from."""

import math
import os
import re
import shutil
import site
import stat
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import msgspec

from trainledger.ledger.events.state import INDEX_PART
from trainledger.ledger.jobs.replaying import REDIRECT_VARIABLE, REQUEST_FILE, KeptState, Request
from trainledger.ledger.messages.errors import CorruptLedger, LedgerError
from trainledger.ledger.store.folder import BLOBS, create_ledger, open_inside
from trainledger.ledger.store.large_blobs import blob_path
from trainledger.replay.findings import NotReplayable
from trainledger.replay.judge.wording import listed
from trainledger.replay.leaves.recipes.limits import OUT_OF_TIME, Limits, Watchdog, entries_below
from trainledger.replay.leaves.recipes.sandbox import (
    OWN,
    PACKAGE,
    Mount,
    library_path,
    sandboxed,
    scratch_folder,
    under,
)
from trainledger.replay.leaves.recipes.setups import Content, Setup
from trainledger.replay.records.history import History, Span
from trainledger.replay.scripts.script import STARTUP, Replay, Script

MAX_MOUNTED_FILES = 1000
MAX_LEDGER_FILES = 200_000

_MOUNTED_FROM_BYTES = 1 << 20
_MAX_LEDGER_DEPTH = 4
_LEDGER, _STATE, _MODULES, _PLAN = (OWN / name for name in ("ledger", "state", "modules", "plan.json"))
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "WANDB_MODE": "disabled"}


class RecipeScript(Script):
    """The first of the `setups` does the work. The others follow it when a span runs to the job's end.

    `deadline_s` is a reading of `time.monotonic`, at which a replay is stopped whatever its `limits` allow.
    """

    def __init__(
        self,
        setups: Sequence[Setup],
        recorded: History,
        limits: Limits,
        has_sandbox: bool = True,
        log: Path | None = None,
        deadline_s: float = math.inf,
    ) -> None:
        super().__init__(setups[0].command, (), recorded, log)
        self._setups, self._limits, self._has_sandbox = setups, limits, has_sandbox
        self._deadline_s, self._hidden = deadline_s, [recorded.folder.resolve()]
        self._histories, self._runs_to_the_end = [recorded], True
        self._refusal: str | None = None

    def run(
        self, span: Span, source: History | None = None, variables: Mapping[str, str] = {}, **requested: Any
    ) -> Replay:
        """A replay that was stopped is no evidence, either way, so that raises `NotReplayable`."""
        if time.monotonic() > self._deadline_s:
            raise NotReplayable(f"The command {OUT_OF_TIME}.")
        self._histories[1:] = [source] if source else []
        self._runs_to_the_end = span.last is None and requested.get("stop_after") is None
        try:
            replay = super().run(span, source, variables, **requested)
        except CorruptLedger as error:
            raise NotReplayable(f"The command left a ledger that cannot be read: {error}.") from None
        if self._refusal:
            raise NotReplayable(f"The command {self._refusal}.")
        if replay.failure and "is not a ledger" in replay.failure:
            hint = (
                "(a replay is never shown a ledger, so audit a script that reads one by giving its command)"
            )
            return replay._replace(failure=f"{replay.failure} {hint}")
        return replay

    def execute(
        self, ledger: Path, request: Request, variables: dict[str, str], output: IO[bytes]
    ) -> str | None:
        setups = self._setups if self._runs_to_the_end else self._setups[:1]
        with scratch_folder() as scratch:
            try:
                command = self._prepare(scratch, setups, request, variables)
            except OSError as error:
                raise NotReplayable(f"Its files could not be laid out: {error}.") from None
            watchdog = Watchdog(self._limits, scratch, self._deadline_s)
            process = subprocess.Popen(
                command, env=library_path(), stdin=subprocess.PIPE, stdout=output, stderr=output
            )
            self._refusal = watchdog.wait(process) or _fault_in(scratch / "ledger")
            if not self._refusal:
                shutil.rmtree(ledger)
                shutil.move(scratch / "ledger", ledger)
        if not process.returncode:
            return None
        doubts = [doubt for each in setups for doubt in each.doubts]
        if unfound := [path for each in setups for path in each.unfound]:
            doubts.append(f"{listed(unfound)} had to come from the job itself, not being under --data")
        return f"exited with {process.returncode}" + (f" ({'; '.join(doubts)})" if doubts else "")

    def _prepare(
        self, scratch: Path, setups: Sequence[Setup], request: Request, variables: dict[str, str]
    ) -> list[str]:
        """Fill the scratch folder, and return the command that replays in it."""
        root = scratch / "root"
        view = Path("/") if self._has_sandbox else root
        create_ledger(scratch / "ledger")
        states: list[KeptState] = []
        request = _with_states_in(under(view, _STATE), request, states)
        (scratch / "ledger" / REQUEST_FILE).write_bytes(msgspec.json.encode(request))
        files = setups[0].inputs | setups[0].code
        for state in states:
            files |= _state_files(state, self._histories)
        known, steps = dict(files), []
        for setup in setups:
            later = []  # A later command's files are put in their places just before it runs.
            for target, content in (setup.inputs | setup.code).items():
                if known.get(target) != content:
                    files[held := OWN / "later" / str(len(files)) / target.name] = content
                    replaces = target in setup.code or target in known
                    later.append((str(under(view, held)), str(under(view, target)), replaces))
                    known[target] = content
            steps.append(_step(setup, view, variables) | {"files": later})
        mounts = [Mount(scratch / "ledger", _LEDGER, True), *_lay(root, files, self._limits)]
        mounts += {Mount(folder, _package_place(folder)) for each in setups for folder in each.packages}
        for folder in (setups[0].places.home, _MODULES):
            under(root, folder).mkdir(parents=True, exist_ok=True)
        under(root, _MODULES / "trainledger").symlink_to(PACKAGE)
        limits = {"file_bytes": self._limits.disk_bytes, "processes": 2 * self._limits.processes + 4096}
        under(root, _PLAN).write_bytes(msgspec.json.encode({"steps": steps} | limits))
        runner = [
            sys.executable,
            "-I",
            "-S",
            str(Path(__file__).with_name("runner.py")),
            str(under(view, _PLAN)),
        ]
        if self._has_sandbox:
            return [*sandboxed(root, mounts, self._hidden, any(each.uses_gpu for each in setups)), *runner]
        for source, target, _ in mounts:
            under(root, target).parent.mkdir(parents=True, exist_ok=True)
            under(root, target).symlink_to(source)
        return runner


def _with_states_in(folder: Path, value: Any, named: list[KeptState]) -> Any:
    """Return a request whose kept states all lie in this folder, and add each as it was to `named`."""
    if isinstance(value, KeptState):
        named.append(value)
        return msgspec.structs.replace(value, folder=str(folder))
    if isinstance(value, msgspec.Struct):
        return type(value)(**_with_states_in(folder, msgspec.structs.asdict(value), named))
    if isinstance(value, dict):
        return {key: _with_states_in(folder, each, named) for key, each in value.items()}
    return value


def _state_files(state: KeptState, histories: Sequence[History]) -> dict[Path, Content]:
    """Just this state's files. With the rest of its ledger, a script could echo what it is meant to compute."""
    own = (history for history in histories if history.folder.resolve() == state.ledger)
    kept = (history.kept_files(rank, state.step) for history in own for rank in history.events)
    parts = next(each for each in kept if INDEX_PART in each and each[INDEX_PART]["digest"] == state.digest)
    try:
        paths = [blob_path(state.ledger, row["digest"]) for row in parts.values()]
        for path in paths:
            open_inside(path).close()
    except LedgerError as error:
        raise NotReplayable(f"The checkpoint at step {state.step:,} cannot be read: {error}.") from None
    return {_STATE / BLOBS / path.name: Content(path) for path in paths}


def _lay(root: Path, files: dict[Path, Content], limits: Limits) -> list[Mount]:
    """Copy the files into the root, but for the largest, which are returned to be mounted. Mounts are few and slow."""
    sizes = {
        target: source.stat().st_size if isinstance(source, Path) else len(source)
        for target, (source, _) in files.items()
    }
    large = [each for each in files if sizes[each] > _MOUNTED_FROM_BYTES and not files[each].may_be_rewritten]
    mounted = set(sorted(large, key=sizes.__getitem__)[-MAX_MOUNTED_FILES:])
    if sum(sizes[each] for each in files.keys() - mounted) > limits.disk_bytes:
        raise NotReplayable(
            f"Copies of its files would pass the limit of {limits.disk_gib:g} GiB of disk, which --max-disk raises."
        )
    mounts = []
    for target, (source, _) in files.items():
        (place := under(root, target)).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(source, bytes):
            place.write_bytes(source)
        elif target in mounted:
            mounts.append(Mount(source, target))
        else:
            shutil.copyfile(source, place)
    return mounts


def _package_place(folder: Path) -> Path:
    return OWN / "packages" / folder.name / "site-packages"


def _step(setup: Setup, view: Path, variables: dict[str, str]) -> dict[str, object]:
    """What the runner needs to start one command. `view` is the folder that stands for `/` in the command's eyes."""
    launch, places = setup.launch, setup.places
    modules = [
        _MODULES,
        *(places.root / each for each in launch.module_path),
        *map(_package_place, setup.packages),
    ]
    path = [STARTUP, *(under(view, each) for each in modules)]
    folders = setup.caches | {"HOME": places.home, "TMPDIR": Path("/tmp"), REDIRECT_VARIABLE: _LEDGER}
    folders["PWD"] = places.of(launch.folder, as_folder=True)
    environment = {"LANG": "C.UTF-8", "USER": "replay", "PYTHONDONTWRITEBYTECODE": "1"}
    environment |= zip(setup.variables, _moved(setup.variables.values(), setup, view), strict=True)
    environment |= _OFFLINE | library_path() | variables
    environment |= {name: str(under(view, folder)) for name, folder in folders.items()}
    environment |= {
        "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
        "PYTHONPATH": os.pathsep.join(map(str, path)),
    }
    if site.ENABLE_USER_SITE:
        environment["PYTHONUSERBASE"] = site.getuserbase()
    return {
        "command": _moved(setup.command, setup, view),
        "folder": environment["PWD"],
        "folders": [str(under(view, each)) for each in setup.folders],
        "environment": environment,
    }


def _moved(words: Iterable[str], setup: Setup, view: Path) -> list[str]:
    """Return arguments or values of variables, with the author's absolute paths leading to where those files are now."""
    launch, places = setup.launch, setup.places
    moves = {str(Path(*each.parts[:2])): Path(*each.parts[:2]) for each in (*setup.inputs, *setup.folders)}
    moves |= {str(launch.home): places.home, str(launch.root): places.root}
    olds = sorted((each for each in moves if each.startswith("/") and each != "/"), key=len, reverse=True)
    pattern = re.compile(rf"(?<![\w.:/~-])({'|'.join(map(re.escape, olds))})(?![\w.-])")
    return [
        pattern.sub(lambda found: str(under(view, moves[found[1]])), word)
        if olds and word != sys.executable
        else word
        for word in words
    ]


def _fault_in(ledger: Path) -> str | None:
    """What the script left is read with the reviewer's rights, so it must be plain files in a few plain folders."""
    try:
        ledger.chmod(0o700)
        for number, (path, status) in enumerate(entries_below(ledger)):
            name = os.path.relpath(path, ledger)
            if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
                return f"left a link or a special file in its ledger, {name!r:.100}"
            if number >= MAX_LEDGER_FILES or name.count("/") >= _MAX_LEDGER_DEPTH:
                return f"left over {MAX_LEDGER_FILES:,} files in its ledger, or folders nested too deeply"
        create_ledger(ledger)
    except (OSError, LedgerError) as error:
        return f"left a ledger that cannot be read: {error}"
    return None
