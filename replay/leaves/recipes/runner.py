"""Run a replay's commands in turn: `python -I -S runner.py PLAN`. It imports only the standard library.

In a sandbox this is the first process, so all others end with it. It ends when the audit closes its standard input,
which also happens if the audit is killed. All commands of a replay share one sandbox, since a folder in which a
stranger's code has made links is no safe place for the audit to write, or for bubblewrap to mount.
"""

import ctypes
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

_PR_SET_DUMPABLE = 4

_started: list[subprocess.Popen[bytes]] = []


def _end(status: int) -> NoReturn:
    for process in _started:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    os._exit(status)


def _end_with_the_audit() -> None:
    os.read(0, 1)
    _end(1)


def _lower_limit(kind: int, value: int) -> None:
    hard = resource.getrlimit(kind)[1]
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(kind, (value, value))


def _lay(source: Path, target: Path, replaces: bool) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if replaces:
        target.unlink(missing_ok=True)
        shutil.copyfile(source, target)
    elif not os.path.lexists(target):
        target.symlink_to(source)


def _run(step: dict[str, Any]) -> int:
    for source, target, replaces in step["files"]:
        _lay(Path(source), Path(target), replaces)
    for folder in (step["folder"], *step["folders"]):
        Path(folder).mkdir(parents=True, exist_ok=True)
    process = subprocess.Popen(
        step["command"],
        cwd=step["folder"],
        env=step["environment"],
        stdin=subprocess.DEVNULL,
        start_new_session=True,
    )
    _started.append(process)
    while (ended := os.wait())[0] != process.pid:  # The first process inherits every orphan.
        pass
    status = os.waitstatus_to_exitcode(ended[1])
    return status if status >= 0 else 128 - status


def main(plan: dict[str, Any]) -> NoReturn:
    if os.getpid() == 1:
        ctypes.CDLL(None).prctl(
            _PR_SET_DUMPABLE, 0, 0, 0, 0
        )  # Or the script could trace it, and keep it alive.
        _lower_limit(resource.RLIMIT_NPROC, plan["processes"])
    _lower_limit(resource.RLIMIT_FSIZE, plan["file_bytes"])
    _lower_limit(resource.RLIMIT_CORE, 0)
    signal.signal(signal.SIGINT, lambda *_: _end(1))
    threading.Thread(target=_end_with_the_audit, daemon=True).start()
    _end(next(filter(None, map(_run, plan["steps"])), 0))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_bytes()))
