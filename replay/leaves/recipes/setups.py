"""Turning a recipe into all that its command needs on this machine, or saying what is lacking. Nothing is run here."""

import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil

from trainledger.ledger.events.recipes import Launch, Source
from trainledger.ledger.events.runs import Numerics
from trainledger.ledger.leaves.recipes.stored import Recipe, content_of
from trainledger.ledger.messages.errors import LedgerError
from trainledger.ledger.numerics.profiles import portable_exists
from trainledger.ledger.store.commits import sha256
from trainledger.replay.findings import NotReplayable
from trainledger.replay.judge.wording import listed
from trainledger.replay.leaves.recipes.attempts import CHECKPOINT
from trainledger.replay.leaves.recipes.inputs import DataIndex
from trainledger.replay.leaves.recipes.sandbox import is_reserved

_MAX_NAMED = 5
_MAX_THREADS = 1024
_SNAPSHOT = re.compile(r"(.*/(?:models|datasets)--[^/]+)/snapshots/([0-9a-f]{40})/")
_CACHES = {
    "HF_HUB_CACHE": re.compile(r"(.+)/(?:models|datasets)--[^/]+/snapshots/"),
    "HF_DATASETS_CACHE": re.compile(r"(.+/datasets)/[^/]+/[^/]+/\d+\.\d+\.\d+/[0-9a-f]{16,64}/"),
    "TORCH_HOME": re.compile(r"(.+)/hub/checkpoints/"),
}
_OF_THE_AUTHORS_MACHINE = re.compile(r"TRAINLEDGER_.*|CUDA_VISIBLE_DEVICES|.*_SOCKET_IFNAME")


class Content(NamedTuple):
    """What a file is to hold: these bytes, or those of a file of the reviewer's. The job may rewrite its own work."""

    source: bytes | Path
    may_be_rewritten: bool = False


class Places:
    """Where a job's files lie in the sandbox: where its author had them, unless the sandbox needs that folder."""

    def __init__(self, recipes: Sequence[Recipe]) -> None:
        launch = recipes[0].launch
        self.root, self.home = Path(launch.root or "/project"), Path(launch.home or "/home/author")
        if is_reserved(self.home, as_folder=True):
            self.home = Path("/home/author")
        own = (path for each in recipes for path in each.sources if not path.startswith(("/", "~/")))
        if is_reserved(self.root, as_folder=True) or any(is_reserved(self.root / path) for path in own):
            self.root = Path("/project")

    def of(self, location: str, as_folder: bool = False) -> Path:
        path = self.home / location[2:] if f"{location}/".startswith("~/") else self.root / location
        if is_reserved(path, as_folder):
            raise NotReplayable(f"It read {location}, which is in one of the sandbox's system folders.")
        return path


@dataclass
class Setup:
    """One command, and what it needs. All paths are those inside the sandbox, but for the folders of `packages`.

    `caches` are the variables that name folders. `doubts` say how the replay may differ from what the author ran.
    """

    launch: Launch
    places: Places
    variables: dict[str, str]
    code: dict[Path, Content] = field(default_factory=dict)
    inputs: dict[Path, Content] = field(default_factory=dict)
    caches: dict[str, Path] = field(default_factory=dict)
    folders: list[Path] = field(default_factory=list)
    packages: list[Path] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    unfound: list[str] = field(default_factory=list)
    uses_gpu: bool = False

    @property
    def command(self) -> list[str]:
        words = [sys.executable, *self.launch.command[1:]]
        if self.launch.launcher != "torchrun":
            return words
        options = "--standalone", f"--nproc-per-node={self.launch.processes}", "--no-python"
        return [sys.executable, "-m", "torch.distributed.run", *options, *words]


def setup_of(
    ledger: Path,
    recipe: Recipe,
    places: Places,
    numerics: Numerics | None,
    indexes: Sequence[DataIndex],
    follows: bool,
) -> Setup:
    """A command that `follows` another may read what that one wrote, so not every input of its own must be found."""
    variables = dict(each.split("=", 1) for each in recipe.launch.launcher_settings) | recipe.variables
    variables = {
        name: text for name, text in variables.items() if not _OF_THE_AUTHORS_MACHINE.fullmatch(name)
    }
    setup = Setup(recipe.launch, places, _switches(numerics) | variables)
    setup.uses_gpu = numerics is not None and numerics.device.startswith("cuda")
    places.of(recipe.launch.folder, as_folder=True)
    for location in recipe.folders:
        with suppress(NotReplayable):
            setup.folders.append(places.of(location, as_folder=True))
    for source in recipe.files:
        try:
            setup.code[places.of(source.path)] = Content(content_of(ledger, source))
        except LedgerError as error:
            raise NotReplayable(f"Some of its code is missing or damaged. {source.path}: {error}.") from None
    missing = _find_inputs(setup, recipe, indexes)
    lacking = [each for each in missing if each.certain and not (follows and _may_be_made(each, indexes[0]))]
    if lacking:
        rest = [f"{len(lacking) - _MAX_NAMED:,} more inputs are missing."] * (len(lacking) > _MAX_NAMED)
        reasons = (_why_missing(each, recipe, indexes[0]) for each in lacking[:_MAX_NAMED])
        raise NotReplayable(" ".join([*reasons, *rest, "Nothing was run."]))
    setup.unfound = [each.path for each in missing if each.certain]
    if uncertain := [each.path for each in missing if not each.certain]:
        setup.doubts.append(f"it ran without {listed(uncertain)}, which the job may have read")
    if recipe.credentials:
        setup.doubts.append(f"it ran with empty files for the credentials {listed(recipe.credentials)}")
        for location in recipe.credentials:
            with suppress(NotReplayable):
                setup.inputs[places.of(location)] = Content(b"")
    setup.doubts += [
        f"the record of its code and data is incomplete, as {gap}" for gap in recipe.gaps[:_MAX_NAMED]
    ]
    _complete_caches(setup)
    return setup


def _find_inputs(setup: Setup, recipe: Recipe, indexes: Sequence[DataIndex]) -> list[Source]:
    """Add each input that can be found to the setup, and return the others."""
    missing, in_snapshots = [], {each.digest for each in recipe.inputs if each.repository}
    for source in recipe.inputs:
        if "/blobs/" in source.path and not source.repository and source.digest in in_snapshots:
            continue  # The Hugging Face cache has each file under two names, and a job opens just one.
        target = setup.places.of(source.path)
        found: bytes | Path | None
        if source.repository and source.revision and "/refs/" in source.path and source.size_bytes == 40:
            found = source.revision.encode()
        elif source.size_bytes == 0 and source.digest in (None, sha256(b"")):
            found = b""
        else:
            found = next(filter(None, (each.find(source) for each in indexes)), None)
        if found is None:
            missing.append(source)
        else:
            is_own_work = not (source.certain or source.repository) or bool(CHECKPOINT.search(target.name))
            (setup.inputs if source.holds == "data" else setup.code)[target] = Content(found, is_own_work)
    return missing


def _may_be_made(source: Source, data: DataIndex) -> bool:
    """Whether the command before may write this file. It will hardly write a download, or one that was handed over."""
    if source.repository or source.holds != "data":
        return False
    alike = data.lookalike(source)
    is_changed = alike and (Path(alike).name == Path(source.path).name or (source.size_bytes or 0) > 4096)
    return bool(CHECKPOINT.search(source.path)) or not is_changed


def _why_missing(source: Source, recipe: Recipe, data: DataIndex) -> str:
    path = source.path
    if source.note == "secret":
        return (
            f"{path} held a secret, so the ledger does not have it. Ask the author for a copy with the secret "
            "masked, and put that under --data by the same name."
        )
    if source.digest is None:
        cause = "it changed" if source.note == "changed" else "the job ended"
        return f"{path} cannot be looked for, since {cause} before it was hashed."
    absent = f"The input {path} ({source.size_bytes:,} bytes, SHA-256 {source.digest[:16]}) was not given with --data"
    if source.repository and source.revision:
        return f"{absent}, nor in your Hugging Face cache. It is from {source.repository} at revision {source.revision}."
    if alike := data.lookalike(source):
        return f"{absent}: {alike} is like it, but has other content."
    if recipe.attempt.number > 1 and CHECKPOINT.search(path):
        return f"{absent}. An earlier attempt may have written it, so ask the author for it."
    return f"{absent}."


def _complete_caches(setup: Setup) -> None:
    """Name the caches that the author had. A job that fetched a model itself wrote its `refs/main`, and never read it."""
    for path in list(map(str, setup.inputs)):
        for name, pattern in _CACHES.items():
            if found := pattern.match(path):
                setup.caches.setdefault(name, Path(found[1]))
        if found := _SNAPSHOT.match(path):
            setup.inputs.setdefault(Path(found[1], "refs/main"), Content(found[2].encode()))


def _switches(numerics: Numerics | None) -> dict[str, str]:
    """The variables that give this machine the job's own threads and kernels, where it can have them."""
    settings: dict[str, object] = {}
    with suppress(msgspec.DecodeError, RecursionError):
        settings = msgspec.json.decode(numerics.settings if numerics else "{}", type=dict[str, object])
    variables = {
        name: text
        for name in ("MKL_CBWR", "CUBLAS_WORKSPACE_CONFIG")
        if isinstance(text := settings.get(name), str) and re.fullmatch(r"[\w:,]{1,40}", text, re.ASCII)
    }
    if isinstance(threads := settings.get("threads"), int) and 0 < threads <= _MAX_THREADS:
        variables |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
        if threads > (psutil.cpu_count(logical=False) or 1):
            variables["MKL_DYNAMIC"] = "FALSE"  # Or MKL would use no more threads than there are cores.
    capability = settings.get("cpu_capability")
    if capability in ("DEFAULT", "NO AVX") or (capability == "AVX2" and portable_exists()):
        variables["ATEN_CPU_CAPABILITY"] = "avx2" if capability == "AVX2" else "default"
    return variables
