"""Scoring a trained arm on a partition. Its events follow the run's end, and an audit repeats them with it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import cast

import torch

from learners.data.transport import TASK
from learners.engine.fold import Fold
from learners.engine.state import State
from learners.transport.arms.arm import Arm
from learners.transport.arms.forked import gradient_gap
from learners.transport.board import Case, cases
from learners.transport.collapse import collapse_numbers
from learners.transport.overlap import overlap_numbers
from learners.transport.permutations import image
from learners.transport.successor import successor_numbers
from ledger.events.event import Event
from ledger.events.transport import BoardCheck, BoardScore, CausalTest, Partition
from ledger.store.commits import sha256
from replay.board.causal import Subject, causal_tests

DEFAULT_CASES = 16
OPEN_PARTITIONS: tuple[Partition, ...] = ("fit", "development", "parity")

_ROUNDING = 1e-4
_GRADIENT_GROUPS = 64

_cases = cache(cases)
_overlap = cache(overlap_numbers)


def examine_openly(fold: Fold, state: State) -> None:
    """All that may be looked at before the freeze. The `forked` arm also carries the checks on the board."""
    start = fold.attempts[0].start
    for partition in OPEN_PARTITIONS:
        _emit(fold, _partition_events(fold, state, partition, fold.study.families[str(start.family)].seed))
    if start.method == "forked":
        recomputed = fold.experiment.learner(str(start.family), "recomputed", "none", {})
        gap = gradient_gap(fold.learner, recomputed, state, fold.data[TASK]["train"].x[:_GRADIENT_GROUPS])  # type: ignore[arg-type]
        sharing = BoardCheck(
            name="sharing",
            quantity="relative gap between the gradients of forked and recomputed",
            value=gap,
            passed=gap < _ROUNDING,
        )
        _emit(fold, [sharing, *collapse_numbers(), *successor_numbers(start.seed or 0)])


def examine_confirmation(fold: Fold, state: State, seed: int) -> None:
    family = fold.study.families[str(fold.attempts[0].start.family)]
    _emit(fold, _partition_events(fold, state, "confirmation", seed))
    _emit(fold, _overlap(family.seed, seed, family.cases or DEFAULT_CASES))


def _emit(fold: Fold, events: Iterable[Event]) -> None:
    for event in events:
        fold.roster.recorder.emit_each(fold.roster.rows, [event])


def _partition_events(fold: Fold, state: State, partition: Partition, seed: int) -> Iterator[Event]:
    arm, device = cast(Arm, fold.learner), fold.roster.device
    listed = _cases(
        partition, seed, fold.study.families[str(fold.attempts[0].start.family)].cases or DEFAULT_CASES
    )
    cells = defaultdict(list)
    for case in listed:
        cells[case.m, case.length].append(case)
    for (m, length), own in sorted(cells.items()):
        width = max(1, *(len(word or ()) for case in own for word in (case.prefix, case.partner)))
        subject = Subject(arm, state, m, width, device)
        yield _score(subject, own, partition, length)
        for test, passed, states in () if partition == "parity" else causal_tests(subject, own):
            fold.roster.recorder.blobs[digest := sha256(states)] = states
            yield CausalTest(
                partition=partition,
                test=test,
                m=m,
                length=length,
                trials=len(passed),
                passes=sum(passed),
                state_digest=digest,
                state_bytes=len(states),
            )
    scales, lengths = torch.tensor([(case.m, case.length) for case in listed]).T
    yield arm.answering_work(scales, lengths, partition)


def _score(subject: Subject, own: list[Case], partition: Partition, length: int) -> BoardScore:
    words = [case.prefix + case.continuation for case in own]
    logits = subject.logits(subject.read(subject.words(words)), len(words))
    best = logits.max(2)
    finite = best.values.isfinite()
    right = finite & (
        best.indices == torch.tensor([image(word, subject.m) for word in words], device=subject.device)
    )
    return BoardScore(
        partition=partition,
        m=subject.m,
        length=length,
        words=len(words),
        words_right=int(right.all(1).sum()),
        queries=right.numel(),
        queries_right=int(right.sum()),
        queries_finite=int(finite.sum()),
    )
