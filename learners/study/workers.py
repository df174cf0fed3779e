"""Worker processes, each started afresh under a numeric profile.

`multiprocessing` cannot give a child its own environment, and would import the caller's script again.
"""

import gc
import json
import os
import pickle
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import cycle
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self, TypeVar

from trainledger.learners.own_modules import OWN_MODULES
from trainledger.learners.study.parting import die_with_caller
from trainledger.ledger.jobs.environment import available_cores
from trainledger.ledger.messages.errors import BadInput, LedgerError
from trainledger.ledger.numerics.profiles import configure_torch, environment_for

Job = TypeVar("Job")
Result = TypeVar("Result")

MAX_TRIES = 3

"""Told how many runs are done, and how many there are to do."""

_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
_PARTING_S = 5.0


class WorkerLost(LedgerError):
    """A worker process died before it answered."""


def visible_gpus(count: int) -> list[str]:
    """Name this process's so many GPUs as a child must, since a scheduler may have given it only some."""
    named = os.environ.get(_VISIBLE_GPUS)
    return [each.strip() for each in named.split(",")][:count] if named else list(map(str, range(count)))


class Worker:
    """One process. `launcher` is a command to start it under, such as an emulator. It sees only its `gpu`.

    One with no `profile` does no arithmetic of its own. It keeps the caller's environment, and does not load torch.
    """

    def __init__(self, profile: str | None, launcher: Sequence[str] = (), gpu: str | None = None) -> None:
        ours, theirs = socket.socketpair()
        # The current folder stays off the worker's path, by -P and by this filter: it may be a stranger's.
        path = [entry for entry in sys.path if Path(entry).resolve() != Path.cwd()]
        places = json.dumps([list(map(str, path)), OWN_MODULES.folders])
        arguments = [str(theirs.fileno()), profile or "", places]
        command = [*launcher, sys.executable, "-P", "-m", __name__, *arguments]
        environment = environment_for(profile) if profile else dict(os.environ)
        self._has_children = profile is None
        with theirs:
            try:
                self.process = subprocess.Popen(
                    command,
                    env=environment | ({} if gpu is None else {_VISIBLE_GPUS: gpu}),
                    stdin=subprocess.PIPE,
                    stdout=2,  # What a learner prints is not a result.
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C is the caller's to handle.
                )
            except OSError as error:
                raise BadInput(f"cannot start a worker with {command[0]!r}: {error.strerror}") from None
        assert self.process.stdin is not None
        self._input = self.process.stdin
        self._connection = Connection(ours.detach())
        self._shared: object = self

    def call(self, function: Callable[[Any, Job], Result], shared: object, job: Job) -> Result:
        """`function(shared, job)`, there. `shared` is sent only when it changes, and keeps its caches."""
        try:
            self._connection.send((function, () if shared is self._shared else (shared,), job))
            self._shared = shared
            result: Result
            error, result = self._connection.recv()
        except (EOFError, OSError):
            raise WorkerLost(f"a worker process ended with status {self.process.wait()}") from None
        if error is not None:
            raise error
        return result

    def stop(self) -> None:
        if self._has_children:
            self._input.close()  # This has it end them, and then itself.
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_PARTING_S)
        self.process.kill()
        self._input.close()
        self.process.wait()


class Workers:
    """A pool. A worker that dies is replaced, and its job is reported as lost. The `gpus` are dealt in turn."""

    def __init__(
        self, count: int | None, profile: str | None, launcher: Sequence[str] = (), gpus: Sequence[str] = ()
    ) -> None:
        if count is not None and count < 1:
            raise BadInput(f"expected at least one worker, found {count}")
        self.count = count or len(gpus) or available_cores()
        self._start: Callable[[str | None], Worker] = lambda gpu: Worker(profile, launcher, gpu)
        self._gpus: Iterator[str | None] = cycle(gpus or [None])
        self._threads = ThreadPoolExecutor(self.count)
        self._own = threading.local()
        self._started: list[Worker] = []
        self._lock = threading.Lock()
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._closed = True
        for worker in self._started:
            worker.stop()
        self._threads.shutdown()

    def map(
        self, function: Callable[[Any, Job], Result], shared: object, jobs: Iterable[Job]
    ) -> Iterator[tuple[Job, Result | WorkerLost]]:
        """Each job with its result, as they finish."""
        futures = {self._threads.submit(self._call, function, shared, job): job for job in jobs}
        for future in as_completed(futures):
            yield futures.pop(future), future.result()

    def call(self, function: Callable[[Any, Job], Result], shared: object, job: Job) -> Result:
        ((_, result),) = self.map(function, shared, [job])
        if isinstance(result, WorkerLost):
            raise result
        return result

    def _call(self, function: Callable[[Any, Job], Result], shared: object, job: Job) -> Result | WorkerLost:
        with self._lock:
            if self._closed:
                return WorkerLost("the pool was closed")
            if getattr(self._own, "worker", None) is None:
                if not hasattr(self._own, "gpu"):
                    self._own.gpu = next(self._gpus)
                self._own.worker = self._start(self._own.gpu)
                self._started.append(self._own.worker)
        worker: Worker = self._own.worker
        try:
            return worker.call(function, shared, job)
        except WorkerLost as lost:
            self._own.worker = None
            return lost


def arithmetic_of(profile: str) -> AbstractContextManager[None]:
    """What a worker does its jobs inside. The other profiles are all in its environment."""
    if profile != "exact":
        return nullcontext()
    from trainledger.ledger.numerics.exact.block import exact

    return exact()


def _serve(connection: Connection) -> None:
    shared = None
    while True:
        try:
            function, replacement, job = connection.recv()
        except (EOFError, ConnectionError):
            return
        (shared,) = replacement or (shared,)
        answer: tuple[Exception | None, object]
        try:
            answer = None, function(shared, job)
        except LedgerError as error:
            answer = error, None
        except Exception:
            answer = RuntimeError(f"in a worker process:\n{traceback.format_exc()}"), None
        with suppress(ConnectionError):  # The caller is gone, and `die_with_caller` is at work.
            try:
                connection.send(answer)
            except (pickle.PicklingError, TypeError, AttributeError):
                connection.send((RuntimeError(f"in a worker process:\n{traceback.format_exc()}"), None))


if __name__ == "__main__":
    callers_path, own_folders = json.loads(sys.argv[3])
    sys.path += [entry for entry in callers_path if entry not in sys.path]
    OWN_MODULES.look_in(*own_folders)
    threading.Thread(target=die_with_caller, daemon=bool(sys.argv[2])).start()
    gc.disable()  # Loading torch makes many objects and no garbage, and each later collection would search them.
    with arithmetic_of(sys.argv[2]):
        if sys.argv[2]:
            configure_torch()
        gc.freeze()
        gc.enable()
        _serve(Connection(int(sys.argv[1])))
