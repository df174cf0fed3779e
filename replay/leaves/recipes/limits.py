"""Watching what a replay takes of the reviewer's machine, and stopping it at a limit."""

import math
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from trainledger.ledger.messages.errors import BadInput

GIB = 1 << 30
OUT_OF_TIME = "was stopped, since the review had no more time"

_LOOK_INTERVAL_S = 0.1
_BLOCK_BYTES = 4096
_OWN_MEMORY = re.compile(rb"^Pss_(?:Anon|Shmem): +(\d+) kB", re.MULTILINE)


@dataclass(frozen=True)
class Limits:
    """What one replay may take. By default that is half of the machine's memory. Threads count as `processes`."""

    seconds: float = 3600
    memory_gib: float = field(default_factory=lambda: psutil.virtual_memory().total / GIB / 2)
    disk_gib: float = 20
    processes: int = 4096

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value <= 10**9:
                raise BadInput(f"the limit on {name} must be above 0 and at most 10^9, found {value}")

    @property
    def disk_bytes(self) -> int:
        return int(self.disk_gib * GIB)


class Watchdog:
    """Made before a replay starts, in whose `scratch` folder all that it can write lies.

    `deadline_s` is a reading of `time.monotonic`.
    """

    def __init__(self, limits: Limits, scratch: Path, deadline_s: float = math.inf) -> None:
        self._limits, self._scratch, self._deadline_s = limits, scratch, deadline_s
        self._until_s, self._next_walk_s = time.monotonic() + limits.seconds, 0.0
        # Some memory and disk can be held where no process shows it, so the machine's own reserves are watched too.
        self._reserves = [min(GIB, each // 4) for each in self._free_bytes()]

    def wait(self, process: subprocess.Popen[bytes]) -> str | None:
        """Return once the replay and all that it started have ended, and say why it was stopped, if it was."""
        first = psutil.Process(process.pid)
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    if process.wait(_LOOK_INTERVAL_S) == -signal.SIGINT:
                        raise KeyboardInterrupt
                    return self._disk_excess([])
                if excess := self._excess(first.children(recursive=True)):
                    return excess
        finally:
            for each in first.children(recursive=True) if process.poll() is None else ():
                with suppress(psutil.Error):
                    each.kill()
            if process.stdin:
                process.stdin.close()
            process.wait()

    def _excess(self, processes: list[psutil.Process]) -> str | None:
        limits, now_s = self._limits, time.monotonic()
        if now_s > self._deadline_s:
            return OUT_OF_TIME
        if now_s > self._until_s:
            return _stopped(f"{limits.seconds:g} seconds", "seconds")
        n_threads, resident = 0, {}
        for each in processes[: limits.processes + 1]:
            with suppress(psutil.Error):
                n_threads += each.num_threads()
                resident[each.pid] = each.memory_info().rss
        if max(n_threads, len(processes)) > limits.processes:
            return _stopped(f"{limits.processes:,} processes and threads", "processes")
        most_bytes = limits.memory_gib * GIB
        if sum(resident.values()) > most_bytes and sum(map(_own_bytes, resident.items())) > most_bytes:
            return _stopped(f"{limits.memory_gib:.3g} GiB of memory", "memory")
        for what, free, reserve in zip(("memory", "disk"), self._free_bytes(), self._reserves, strict=True):
            if free < reserve:
                return f"was stopped, since this machine had almost no {what} left"
        if now_s < self._next_walk_s:
            return None
        excess = self._disk_excess(processes)
        self._next_walk_s = now_s + 10 * (time.monotonic() - now_s)
        return excess

    def _disk_excess(self, processes: list[psutil.Process]) -> str | None:
        used_bytes = sum(_deleted_but_open(processes).values())
        try:
            for _, status in entries_below(self._scratch):
                used_bytes += max(status.st_size, status.st_blocks * 512, _BLOCK_BYTES)
                if used_bytes >= self._limits.disk_bytes:
                    return _stopped(f"{self._limits.disk_gib:g} GiB of disk", "disk")
        except OSError as error:
            return f"was stopped, since it made a folder that cannot be measured ({error.strerror})"
        return None

    def _free_bytes(self) -> tuple[int, int]:
        return psutil.virtual_memory().available, shutil.disk_usage(self._scratch).free


def entries_below(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield all that lies below a folder, without following links. What vanishes meanwhile is left out."""
    pending = [str(folder)]
    while pending:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    yield entry.path, entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)


def _stopped(amount: str, option: str) -> str:
    return f"was stopped at the limit of {amount}, which --max-{option} raises"


def _own_bytes(process: tuple[int, int]) -> int:
    """Resident memory counts mapped data files, and counts again in each worker what they share. This does not."""
    pid, resident_bytes = process
    with suppress(OSError):
        if sizes := _OWN_MEMORY.findall(Path(f"/proc/{pid}/smaps_rollup").read_bytes()):
            return 1024 * sum(map(int, sizes))
    return resident_bytes


def _deleted_but_open(processes: list[psutil.Process]) -> dict[tuple[int, int], int]:
    """The size of each such file. The replay's own output is one."""
    sizes = {}
    for each in processes:
        with suppress(OSError):
            for link in Path(f"/proc/{each.pid}/fd").iterdir():
                with suppress(OSError):
                    if not (status := link.stat()).st_nlink:
                        sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    return sizes
