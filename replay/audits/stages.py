"""The stages of a job: the parts of its history that one command each can replay."""

from dataclasses import dataclass
from itertools import pairwise

from trainledger.ledger.events.state import INDEX_PART
from trainledger.replay.records.catalogue import Recorded
from trainledger.replay.records.history import SEQ_BITS, WHOLE, History, Span


@dataclass(frozen=True, eq=False)
class Stage:
    """The `extent` of a history that one command replays, and the `attempts` that the command stands for.

    It begins from a state that `source` kept. `number` is that of the first attempt whose work in it was not lost.
    `change` is a recorded one between its attempts.
    """

    history: History
    attempts: list[Recorded]
    extent: Span = WHOLE
    source: History | None = None
    change: str | None = None
    number: int = 0

    def source_of(self, step: int | None, as_restored: bool = False) -> History:
        """Whose state a replay from this step is given. `as_restored` asks for the one that a resumption was given."""
        if step == self.extent.first and self.source is not None:
            return self.source
        points = [each for each in self.history.resume_points if each.is_restored and each.resumed == step]
        return self.history.before(points[-1]) if points and as_restored else self.history

    def began(self, step: int | None) -> int | None:
        """The state from which the job had gone on when it came to this step, or None for the script's top."""
        restored = (each.resumed or 0 for each in self.history.resume_points if each.is_restored)
        earliest = self.extent.first or 0
        return max((each for each in restored if earliest <= each <= (step or 0)), default=self.extent.first)

    def attempt_at(self, step: int | None) -> Recorded:
        mark = None if step is None else self.history.marks[min(self.history.marks)].get(step)
        own = (each for each in self.attempts if mark and each.attempt.id == mark["attempt"])
        return next(own, self.attempts[0])

    @property
    def spans(self) -> list[Span]:
        """None begins where the job was resumed, since a replay from there would repeat whatever that changed."""
        (first, last), resumed = self.extent, {each.resumed for each in self.history.resume_points}
        starts = [
            step
            for step in self.history.boundaries[1:]
            if step not in resumed and (first is None or first < step) and (last is None or step < last)
        ]
        return [Span(*ends) for ends in pairwise([first, *starts, last])]


def one_stage(history: History, change: str | None = None) -> Stage:
    """The whole job, as one command would replay it. A fork is given the state that it began from."""
    attempts = [share.recorded for share in history.shares]
    change = change or _recorded_change(history)
    if not history.forks:
        return Stage(history, attempts, change=change)
    return Stage(history, attempts, Span(history.forks[0].step, None), _parent_of(history) or history, change)


def _recorded_change(history: History) -> str | None:
    """Say what the ledger records as having changed from one attempt to another, other than the config."""
    own = [share.recorded for share in history.of_rank(0)]
    if len({each.environment.command[1:] for each in own if each.environment}) > 1:
        return "its attempts were started with different commands"
    for point in history.resume_points:
        end = own[point.number - 1].end if point.rank == 0 else None
        if point.is_restored and end and end.status == "completed":
            return f"it had finished at step {point.resumed:,}, and was then extended"
    return None


def _parent_of(history: History) -> History | None:
    """Return the parent's history as it stood when it kept the very state that each rank of this fork names."""
    parent_id, step = history.forks[0].parent_run_id, history.forks[0].step
    if parent_id == history.run_id or parent_id not in history.catalogue.runs:
        return None
    named = {each.digest for each in history.forks}
    for number in reversed(range(len(History(history.catalogue, parent_id).of_rank(0)))):
        parent = History(history.catalogue, parent_id, number)
        indexes = [parent.kept_files(rank, step).get(INDEX_PART) for rank in parent.events]
        if all(each and each["digest"] in named and each["_place"] >> SEQ_BITS == number for each in indexes):
            return parent
    return None
