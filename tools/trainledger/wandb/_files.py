"""`save` and `Artifact`, whose files become the run's artifacts."""

import glob
import json
import os
import warnings
from pathlib import Path
from typing import Any

from trainledger.ledger.jobs.config import config_text
from trainledger.ledger.jobs.credentials import without_credentials
from trainledger.ledger.jobs.run import Run
from trainledger.ledger.messages.errors import BadInput
from trainledger.wandb._lacking import lacking, refuse

PathLike = str | os.PathLike[str]


class Files:
    """Stores a file when it is asked for, and again at the end of the run if it is new or has changed."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._patterns: dict[tuple[str, str], bool] = {}
        self._stored: dict[str, tuple[int, int]] = {}

    def save(self, pattern: str, base: PathLike | None, policy: str, may_be_empty: bool = False) -> list[str]:
        """A name is the path from `base`, which by default is the current folder, or an absolute path's own."""
        if policy not in ("live", "now", "end"):
            raise BadInput(f"wandb.save: expected policy= as 'live', 'now' or 'end', found {policy!r}")
        if base is None:
            base = Path(pattern).parent if Path(pattern).is_absolute() else "."
        key = os.path.abspath(pattern), os.path.abspath(base)  # noqa: PTH100 (a link keeps its own name)
        found = [] if policy == "end" else self._store(*key)
        if policy != "now":
            self._patterns[key] = may_be_empty
        elif not found:
            warnings.warn(f"wandb.save: no file matches {pattern}", stacklevel=3)
        return found

    def close(self) -> None:
        for (pattern, base), may_be_empty in self._patterns.items():
            if not self._store(pattern, base) and not may_be_empty:
                warnings.warn(f"wandb.save: at the end of the run, no file matches {pattern}", stacklevel=2)

    def _store(self, pattern: str, base: str) -> list[str]:
        matches = [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
        inside = (Path(each).rglob("*") if Path(each).is_dir() else [Path(each)] for each in matches)
        paths = {path for each in inside for path in each if path.is_file()}
        paths = {path for path in paths if not path.resolve().is_relative_to(self._run.recording.folder)}
        if not Path(pattern).is_file():
            names = without_credentials(sorted(os.path.relpath(path, base) for path in paths), pattern)
            paths = {Path(os.path.normpath(Path(base, name))) for name in names}
        for path in sorted(paths):
            name, status = os.path.relpath(path, base), path.stat()
            if self._stored.get(name) != (stamp := (status.st_mtime_ns, status.st_size)):
                self._run.log_artifact(path, name)
                self._stored[name] = stamp
        return sorted(map(str, paths))


class Artifact:
    """Files under one name. They are read when the artifact is logged."""

    def __init__(
        self, name: str, type: str, description: str | None = None, metadata: Any = None, **others: Any
    ) -> None:
        refuse("Artifact", others)
        self.name, self.type, self.description, self.metadata = name, type, description, dict(metadata or {})
        self._paths: dict[str, Path] = {}

    def add_file(self, local_path: PathLike, name: str | None = None, **others: Any) -> None:
        refuse("Artifact.add_file", others)
        if not Path(local_path).is_file():
            raise BadInput(f"Artifact.add_file: {os.fspath(local_path)!r} is not a file")
        self._paths[f"{self.name}/{name or Path(local_path).name}"] = Path(local_path).absolute()

    def add_dir(self, local_path: PathLike, name: str | None = None, **others: Any) -> None:
        refuse("Artifact.add_dir", others)
        if not Path(local_path).is_dir():
            raise BadInput(f"Artifact.add_dir: {os.fspath(local_path)!r} is not a folder")
        self._paths[f"{self.name}/{name or Path(local_path).resolve().name}"] = Path(local_path).absolute()

    def wait(self) -> "Artifact":
        """An artifact is on disk once it has been logged."""
        return self

    def store_in(self, run: Run, aliases: Any, tags: Any) -> None:
        for name, path in self._paths.items():
            run.log_artifact(path, name)
        about = {"type": self.type, "description": self.description, "metadata": self.metadata}
        document = json.loads(config_text({**about, "aliases": aliases, "tags": tags}))
        run.log_artifact(json.dumps(document, indent=1).encode(), f"{self.name}.json")

    def __getattr__(self, name: str) -> Any:
        raise lacking(f"Artifact.{name}")
