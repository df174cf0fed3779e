"""The places in a plain loop at which its state can be kept or restored: before each batch, or at `carry`."""

import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sized
from itertools import islice
from typing import Any, NamedTuple

from torch.utils.data import DataLoader, IterableDataset

from trainledger.ledger.hooks.work_counter import WorkCounter
from trainledger.ledger.leaves.states.checkpointer import CARRIED, Checkpointer
from trainledger.ledger.leaves.states.holders import refilled
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.numerics.stock import stock_kernels

_OUTER = f"{CARRIED}/outer"  # What a loop around the passes carries.


class _Fingerprint(NamedTuple):
    """What changes with the weights, with the schedules, and with the counts in `also`, such as that of bad epochs."""

    weights: list[int]
    schedules: list[Any]
    counts: list[int]


class _End(NamedTuple):
    """How a pass ended. Its last batch `is_unused` if the script left the loop without training on it."""

    call: int
    length: int | None
    is_exhausted: bool
    is_unused: bool
    then: _Fingerprint


class Loop:
    """A position is the number of a pass over some batches, that of a batch in it, and the earlier passes' lengths.

    A call of `carry` outside any pass has the number of the next pass, and no batch.
    """

    def __init__(self, checkpointer: Checkpointer, counter: WorkCounter) -> None:
        self._checkpointer, self._counter = checkpointer, counter
        self.given: list[int] = []  # How many batches each pass has taken so far.
        self._batch_step: int | None = None  # The step at which the batch in hand was given.
        self._has_carried = False  # Whether `carry` has been called since the last batch was given.
        self._is_arriving = False
        self._end: _End | None = None
        checkpointer.on_end = self._keep_end

    def batches(self, source: Iterable[Any]) -> Iterator[Any]:
        checkpointer = self._checkpointer
        if checkpointer.skipping and not self.given and (checkpointer.target[0] or checkpointer.is_at_end):
            checkpointer.load_weights()
        self.given.append(0)
        return self._pass(source, len(self.given) - 1)

    def carry(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        self._checkpointer.carries = True
        if self._batch_step is not None and not self._has_carried:
            return self._carry_with_batch(values)
        if self._batch_step == self._counter.step:
            raise BadInput("carry: it was called twice for one batch. Give it all the values in one call")
        return self._carry_alone(values)

    def _carry_with_batch(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        self._has_carried = True
        if self._is_arriving:
            values = self._kept(values, CARRIED)
        self._checkpointer.complete(_named(values, CARRIED))
        return values

    def _carry_alone(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        checkpointer, passes = self._checkpointer, len(self.given)
        if checkpointer.skipping:
            if passes != checkpointer.target[0] or checkpointer.is_at_end:
                return values
            self.given[:] = checkpointer.target[2]
            values = self._kept(values, CARRIED if checkpointer.target[1] is None else _OUTER)
        checkpointer.carried = {}
        checkpointer.boundary([passes, None, self.given.copy()])
        checkpointer.complete(_named(values, CARRIED))
        checkpointer.carried = _named(values, _OUTER)
        return values

    def _kept(self, values: tuple[Any, ...], prefix: str) -> tuple[Any, ...]:
        files = self._checkpointer.restored_from
        assert files is not None
        names = [name for name in files.sections if name.rpartition("/")[0] == prefix]
        if values and not names:
            warnings.warn(
                "carry: the checkpoint holds no such values, so these stay as they are", stacklevel=5
            )
            return values
        if len(names) != len(values):
            raise BadInput(f"carry: it was given {len(values)} values, but the checkpoint holds {len(names)}")
        with stock_kernels():
            return tuple(
                refilled(value, files.read(name), self._counter.device)
                for name, value in _named(values, prefix).items()
            )

    def _pass(self, source: Iterable[Any], call: int) -> Iterator[Any]:
        checkpointer, given = self._checkpointer, self.given
        inner = getattr(source, "iterable", source)  # What a progress bar wraps.
        if isinstance(inner, DataLoader):
            _meet_loader(checkpointer, inner)
        checkpointer.begin()
        is_exhausted, length = False, _length(inner)
        try:
            checkpointer.snapshot_generators("begin", call)
            if checkpointer.skipping and call < checkpointer.target[0]:
                _pass_over(inner, checkpointer.target[2][call])
                if checkpointer.is_at_end and checkpointer.target[:2] == [call + 1, 0]:
                    checkpointer.load_objects()
                return
            # The batch before the one that is wanted is fetched too, since a loader may look one ahead.
            is_wanted = checkpointer.skipping and call == checkpointer.target[0]
            unloaded = max(0, (checkpointer.target[1] or 0) - 1) if is_wanted else 0
            iterator, given[call] = _iterator_after(source, unloaded), unloaded
            while True:
                checkpointer.snapshot_generators(f"fetch{given[call] % 2}", [call, given[call]])
                try:
                    batch = next(iterator)
                except StopIteration:
                    is_exhausted = True
                    break
                if self._boundary(call, batch):
                    yield batch
            if checkpointer.skipping and checkpointer.is_at_end:
                checkpointer.load_objects()  # Code after the loop may use them.
            elif checkpointer.skipping:
                raise BadInput(
                    f"cannot restore the checkpoint: it was taken at batch {checkpointer.target[1]} of this "
                    f"pass, which has only {given[call]:,}"
                )
        finally:
            checkpointer.snapshot_generators("end", call)
            is_unused = not is_exhausted and self._batch_step == self._counter.step
            self._end, self._batch_step = (
                _End(call, length, is_exhausted, is_unused, self._fingerprint()),
                None,
            )

    def _fingerprint(self) -> _Fingerprint:
        counter, schedulers = self._counter, self._checkpointer.begin().schedulers
        held = (
            each for name, each in (counter.options.also or {}).items() if f"also/{name}" not in schedulers
        )
        values = (each if isinstance(each, dict) else getattr(each, "__dict__", {}) for each in held)
        return _Fingerprint(
            weights=[counter.step, *(each._version for each in counter.model.parameters())],
            schedules=[getattr(each, "last_epoch", None) for each in schedulers.values()],
            counts=[value for each in values for value in each.values() if isinstance(value, int)],
        )

    def _keep_end(self) -> None:
        """Keep the last state for a longer job, unless the code after the last pass left another than that job has."""
        end, given, now = self._end, self.given, self._fingerprint()
        if end is None or end.call != len(given) - 1 or self._batch_step is not None:
            return
        if now.weights != end.then.weights:  # The best ones were loaded, say.
            return
        is_over, broke_off = given[-2:] == [given[-1]] * 2, not (end.is_exhausted or end.is_unused)
        if not end.is_exhausted and now.schedules != end.then.schedules:
            return
        if broke_off and (is_over or given[-1] == end.length):  # The code between epochs may not have run.
            return
        position = [end.call, given[-1] - end.is_unused, given[:-1]]
        if end.is_exhausted and is_over:  # So a longer job need not load this pass again.
            position = [end.call + 1, 0, given.copy()]
        elif broke_off:
            self._checkpointer.copy_snapshot("end", f"fetch{given[-1] % 2}", position[:2])
        self._checkpointer.keep_end(position, stopped=broke_off or now.counts != end.then.counts)

    def _boundary(self, call: int, batch: Any) -> bool:
        """Return whether the script is to have this batch."""
        checkpointer, given = self._checkpointer, self.given
        self._is_arriving = checkpointer.skipping
        if self._is_arriving:
            earlier = checkpointer.target[2][:call]
            given[: len(earlier)] = earlier
        checkpointer.boundary([call, given[call], given[:call]], batch)
        if given[call] and not (self._has_carried or self._is_arriving):
            checkpointer.complete()  # This loop carries nothing.
        given[call] += 1
        self._batch_step, self._has_carried = self._counter.step, False
        return not (self._is_arriving and checkpointer.skipping)


def _named(values: tuple[Any, ...], prefix: str) -> dict[str, Any]:
    return {f"{prefix}/{place}": value for place, value in enumerate(values)}


def _meet_loader(checkpointer: Checkpointer, loader: DataLoader[Any]) -> None:
    holders = {
        "loader": loader,
        "sampler": loader.sampler,
        "batch sampler": getattr(loader.batch_sampler, "sampler", None),
    }
    for name, holder in holders.items():
        if (generator := getattr(holder, "generator", None)) is not None:
            checkpointer.generators.add(name, generator)
    if (generator := getattr(loader, "synchronized_generator", None)) is not None:
        checkpointer.generators.add(
            "synchronized", generator
        )  # That of a sampler which Accelerate has sharded.
    if loader.persistent_workers:
        checkpointer.unkept = "the random state of a loader's persistent workers"
        warnings.warn(
            "persistent workers carry their random state from one epoch to the next, and it cannot be "
            "saved. If they draw random numbers, turn persistent_workers off so that a resumed or audited "
            "job gets the same data",
            stacklevel=3,
        )


def _pass_over(source: Any, count: int) -> None:
    """Leave a source as a pass over so many batches left it, without loading them where that is possible.

    A stream is used up. A sampler that is not torch's own may count its epochs, and so does Accelerate's loader.
    """
    if not isinstance(source, DataLoader):
        _consume(() if isinstance(source, Sized) else source, count)
        return
    loader: Any = source
    is_whole = _length(loader) in (None, count)
    if counts_epochs := hasattr(loader, "iteration") and hasattr(loader, "set_epoch"):
        loader.set_epoch(loader.iteration)
    samplers = loader.batch_sampler, getattr(loader.batch_sampler, "sampler", None), loader.sampler
    if loader.persistent_workers:
        iter(getattr(loader, "base_dataloader", loader))  # Only the first pass draws the workers' seed.
    elif _length(loader) and any(
        each is not None and not type(each).__module__.startswith("torch.") for each in samplers
    ):
        _consume(loader.sampler if loader.batch_sampler is None else loader.batch_sampler, count + is_whole)
    if counts_epochs and is_whole:
        loader.iteration += 1


def _length(source: Any) -> int | None:
    try:
        return len(source)
    except (TypeError, NotImplementedError):
        return None


def _consume(source: Iterable[Any], count: int) -> None:
    deque(islice(source, count), maxlen=0)


def _iterator_after(source: Any, count: int) -> Iterator[Any]:
    """Return an iterator that is past so many batches. A plain loader in this process does not load them.

    Workers must, since each one's random state depends on all that it has loaded.
    """
    is_plain = type(source) is DataLoader and not source.num_workers and source.batch_sampler is not None
    if count and is_plain and not isinstance(source.dataset, IterableDataset):
        passed = iter(source.batch_sampler)
        settings = {name: getattr(source, name) for name in ("collate_fn", "generator", "pin_memory")}
        iterator = iter(DataLoader(source.dataset, batch_sampler=passed, **settings))
    else:
        iterator = passed = iter(source)
    _consume(passed, count)
    return iterator
