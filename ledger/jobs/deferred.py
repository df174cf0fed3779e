"""Rows whose values are still on a GPU, and which are finished later so that training never waits for them.

To record a row that needs a device's result, append a `Deferred` where the row itself would go:

    run.recording.append(Deferred([digest], lambda words: row_with(words)))

Making it queues a copy of each tensor behind the device's work so far, and returns at once. The thread that
commits waits for the copies and calls `finish`. The row keeps its place among the run's events.
"""

import ctypes
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from trainledger.ledger.store.rows import Row

# These have streams and events that another thread may wait on. Any other device is read at once.
_QUEUED_DEVICES = ("cuda", "xpu")
_CAPTURE_MODE_THREAD_LOCAL = 1


def is_on_device(value: Any) -> bool:
    """Whether this is a tensor that can be fetched later. A sharded one cannot, as only its ranks together know it."""
    return (
        getattr(value, "is_cpu", True) is False
        and value.device.type in _QUEUED_DEVICES
        and not hasattr(value, "placements")
    )


class Deferred:
    """Stands in a run's buffer for the row that `finish` will make.

    `finish` gets one argument for each tensor: its `tolist()` as of now, or None if its device failed before the
    copy was made. It runs on the thread that commits, where an error would end the recording. So validate all
    that is known beforehand, and take the row's time then too. Tensors on the CPU are allowed, and are copied.
    """

    __slots__ = ("_copies", "_finish")
    kind = None

    def __init__(self, tensors: Sequence[Any], finish: Callable[..., Row]) -> None:
        self._finish, self._copies = finish, list(map(copy_to_host, tensors))

    def row(self) -> Row:
        try:
            fetched = [copy().tolist() for copy in self._copies]
        except RuntimeError:  # The job meets the same error, and its end must still be recorded.
            fetched = [None] * len(self._copies)
        return self._finish(*fetched)


def copy_to_host(tensor: Any) -> Callable[[], Any]:
    """Begin to copy a tensor as it is now. Any thread may call the result, which waits for the copy and returns it."""
    if not is_on_device(tensor):
        copy = tensor.detach().to("cpu", copy=True)
        return lambda: copy
    device, maker = tensor.device, threading.get_ident()
    backend = sys.modules["torch"].get_device_module(device)
    if device.type == "cuda" and backend.is_current_stream_capturing():
        return _never_computed
    copy = tensor.detach().to("cpu", non_blocking=True, copy=True)
    event = _event_on(backend, device)

    def copied() -> Any:
        with backend.device(device):  # A new thread is on device 0, and would make a context there.
            if threading.get_ident() != maker and sys.modules["torch"].version.cuda:
                _stay_out_of_captures()
            event.synchronize()
        return copy

    return copied


def _never_computed() -> Any:
    raise RuntimeError("a tensor has no values while a CUDA graph is being captured")


def _stay_out_of_captures() -> None:
    """By default a wait on any thread ruins a CUDA graph that another thread is capturing.

    PyTorch's NCCL watchdog changes its own thread's capture mode for that reason. Python can only ask the driver.
    """
    driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_CAPTURE_MODE_THREAD_LOCAL)))


def _event_on(backend: Any, device: Any) -> Any:
    # By default a thread that waits for a CUDA event spins, and would take a core from the job.
    event = backend.Event(blocking=True) if device.type == "cuda" else backend.Event()
    event.record(backend.current_stream(device))
    return event


def finished(rows: list[Any]) -> list[Any]:
    """Return the rows in the same order, with each deferred one made. This waits for the devices."""
    if Deferred not in set(map(type, rows)):
        return rows
    return [row.row() if type(row) is Deferred else row for row in rows]
