"""Dividing a job into the stages that one recipe each can replay."""

from collections.abc import Callable

from trainledger.replay.audits.stages import Stage, one_stage
from trainledger.replay.findings import NotReplayable
from trainledger.replay.records.history import History, Span

MAX_FORKS_IN_LINE = 100

Changed = Callable[[History, int, int], bool]
"""Whether two attempts at a run, given by their numbers from 0, ran another command or other code."""


def stages_of(history: History, changed: Changed, last: int | None = None, depth: int = 0) -> list[Stage]:
    """Divide a job where it went on from a kept state under another command, and follow a fork to its parent."""
    if depth > MAX_FORKS_IN_LINE:
        raise NotReplayable(f"It descends from more than {MAX_FORKS_IN_LINE} forks.")
    stages: list[Stage] = []
    number = len(history.of_rank(0)) - 1
    while point := next((each for each in history.resume_points if each[:2] == (0, number)), None):
        earlier = history.before(point) if point.is_restored else history
        previous = number - 1 if earlier is history else len(earlier.of_rank(0)) - 1
        is_extension = earlier is not history and _has_finished(earlier, point.resumed)
        if is_extension or (earlier is not history and changed(history, previous, number)):
            attempts = [share.recorded for rank in history.events for share in history.of_rank(rank)[number:]]
            change = _change_within(history, number, changed)
            stages.insert(0, Stage(history, attempts, Span(point.resumed, last), earlier, change, number))
            if is_extension:
                earlier = _with_reopenings(history, previous, number)
                previous = len(earlier.of_rank(0)) - 1
            history, last = earlier, None if is_extension else point.resumed
        number = previous
    whole = one_stage(history)
    change = _change_within(history, number, changed)
    stages.insert(
        0, Stage(history, whole.attempts, Span(whole.extent.first, last), whole.source, change, number)
    )
    if whole.source is None:
        return stages
    if whole.source is history:
        raise NotReplayable(
            f"It was forked from run {history.forks[0].parent_run_id}, whose state is not in the ledger."
        )
    step = whole.extent.first
    return [
        *stages_of(whole.source, changed, None if _has_finished(whole.source, step) else step, depth + 1),
        *stages,
    ]


def _with_reopenings(history: History, finished: int, extended: int) -> History:
    """What was logged by opening a finished job again, as to evaluate it, belongs to the stage before its extension."""
    reopened = {each.number for each in history.resume_points if each.rank == 0 and each.resumed is None}
    last = next(number for number in range(finished, extended) if number + 1 not in reopened)
    return History(history.catalogue, history.run_id, last)


def _has_finished(history: History, step: int | None) -> bool:
    return history.status(0) == "completed" and (step or 0) >= history.steps


def _change_within(history: History, first: int, changed: Changed) -> str | None:
    """Only a job that resumed from a checkpoint of its own cannot be divided where it changed."""
    own = [each for each in history.resume_points if each.rank == 0 and each.number > first]
    is_changed = any(
        changed(history, first, each.number)
        for each in own
        if history.has_trained(each.number) or (each.resumed is not None and not each.is_restored)
    )
    return "its command or its code changed when it was resumed" if is_changed else None
