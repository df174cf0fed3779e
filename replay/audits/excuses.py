"""What the ledger records of a job that may explain a difference from its replay. An excuse never earns a pass."""

from collections.abc import Iterator

from trainledger.ledger.events.runs import RULES
from trainledger.ledger.numerics.jobs import REPEATABLE_ON_A_GPU, how_they_differ, is_exact, may_vary
from trainledger.replay.audits.labels import Labels
from trainledger.replay.judge.differences import Difference, Match
from trainledger.replay.judge.rules import other_libraries, which_release
from trainledger.replay.judge.verdicts import Excuse
from trainledger.replay.records.history import SEQ_BITS, History

_STOPPED = Excuse("The job was stopped there, so the ledger holds no finished run to confirm.")
_OWN_RESUMPTION = Excuse(
    "The job was opened again, or resumed from a checkpoint of its own, which can repeat or skip an event "
    "and restart a running mean. To leave out a metric, pass its name to --ignore."
)


class Excuses:
    """`change` is a recorded change of the command or the code, which the replay's command cannot follow."""

    def __init__(
        self,
        recorded: History,
        replayed: History,
        match: Match,
        labels: Labels,
        failure: str | None,
        change: str | None,
    ) -> None:
        self._recorded, self._replayed, self._match = recorded, replayed, match
        self._labels, self._failure, self._change = labels, failure, change
        self._rules = recorded.rules
        self.libraries = list(dict.fromkeys(self._other_libraries()))

    def __call__(self, difference: Difference) -> Excuse | None:
        kind, rank = difference.event["kind"], difference.series.rank
        if self._failure and (difference.replayed is None or kind in ("run_end", "checkpoint")):
            is_cut_off = rank not in self._replayed.events or difference.when[0] >= self._replayed.last_step(
                rank
            )
            if is_cut_off or not difference.is_paired:
                return Excuse(f"The command {self._failure}", "not_replayable")
        if setting := self._other_setting(difference):
            return Excuse(f"At that point the job differed from this command: {setting}.")
        if self._rules != RULES and not self._means_the_same(difference):
            return Excuse(which_release(self._rules), "not_replayable")
        if rank not in self._recorded.events:
            return None
        if kind == "artifact":
            return Excuse("A file may hold a date or a path. --ignore leaves out an artifact by its name.")
        if all(name.startswith("after_") for name in difference.fields):
            return Excuse("A thread that logs may run late, and the value then shows a higher cost.")
        if difference.fields == ["flops"] and any(each and each["flops"] is None for each in difference[:2]):
            return Excuse("Only one of the two could count its FLOPs. --ignore flops leaves them out.")
        if difference.series.kind == "state" and not difference.is_paired:
            is_within = (
                difference.event["_at"] <= self._recorded.steps or self._recorded.span.last is not None
            )
            return (
                Excuse("The command saves its checkpoints differently from the job.") if is_within else None
            )
        if self._recorded.status(rank) != "completed" and (
            max(difference.event["_at"], difference.when[0]) >= self._recorded.last_step(rank)
        ):
            return _STOPPED
        return _OWN_RESUMPTION if self._follows_own_resumption(difference) else None

    def _other_setting(self, difference: Difference) -> str | None:
        """A setting explains what differs in its own attempt, and all that follows."""
        shares = self._recorded.of_rank(difference.series.rank)
        if difference.recorded and difference.event["kind"] != "run_end":
            shares = shares[: (difference.event["_place"] >> SEQ_BITS) + 1]
        else:
            resumed = ((share.recorded.attempt.start.resume_from or 0, share) for share in shares)
            shares = [share for step, share in resumed if step <= difference.when[0] + 1]
        changes = (self._labels.changes.get(share.recorded.attempt.id, {}) for share in reversed(shares))
        return next((change for each in changes for change in each.values()), self._change)

    def _means_the_same(self, difference: Difference) -> bool:
        """Under any rules, a value is what the script logged and a tensor is what it trained, at a step that both have."""
        is_content = (
            set(difference.fields) <= {"value", "score", "digest"}
            and difference.series.kind != "watch.output"
        )
        return (
            self._rules < RULES
            and is_content
            and all(each.is_paired for each in self._match[difference.series].differences)
        )

    def _follows_own_resumption(self, difference: Difference) -> bool:
        """What still proves something is a value of the first attempt, or of a step that was trained on only once."""
        event = difference.event
        points = [each for each in self._recorded.resume_points if each.rank == difference.series.rank]
        if not (own := [each for each in points if not each.is_restored]):
            return False
        if not difference.is_paired:
            return True
        if event["kind"] == "scalars" and any(
            each.resumed is not None and event["_at"] >= each.resumed for each in own
        ):
            return True
        if event["kind"] == "checkpoint" or (difference.series.is_training and event.get("step") is not None):
            return event["_at"] > 0 and any(each.resumed is None for each in own)
        return bool(event["_place"] >> SEQ_BITS or "after_step" in difference.fields)

    def _other_libraries(self) -> Iterator[str]:
        here = self._replayed.shares[0].recorded.environment
        for share in self._recorded.shares:
            if here and share.recorded.environment:
                yield from (
                    each
                    for each in other_libraries(share.recorded.environment, here)
                    if not each.startswith("python ")
                )
        ours = next(iter(self._replayed.numerics.values()), None)
        for theirs in self._recorded.numerics.values() if ours else ():
            if ours and theirs.libraries != ours.libraries:
                yield from how_they_differ(theirs, ours)

    def other_code(self) -> Excuse | None:
        return (
            Excuse(f"It ran with different libraries: {'; '.join(self.libraries)}.")
            if self.libraries
            else None
        )

    def other_arithmetic(self, first: Difference | None) -> Excuse | None:
        """Say how the replay's machine differed from the job's, if that could change a bit."""
        here, ours = (
            self._replayed.shares[0].recorded.environment,
            next(iter(self._replayed.numerics.values()), None),
        )
        reasons: list[str] = []
        if self._recorded.precisions != self._replayed.precisions:
            were, are = (
                "/".join(sorted(map(str, each.precisions))) or "off"
                for each in (self._recorded, self._replayed)
            )
            reasons.append(f"autocast was {were} and is {are} here")
        for share in self._recorded.shares:
            there, theirs = share.recorded.environment, self._recorded.numerics.get(share.recorded.attempt.id)
            if theirs and ours:
                reasons += how_they_differ(theirs, ours)
                if may_vary(theirs):
                    reasons.append(f"its kernels may not be deterministic: {REPEATABLE_ON_A_GPU}")
            # No probe covers every shape, and exact arithmetic does not reach what NumPy does to data or scores.
            is_ours = first is not None and first.series.is_training and first.event["kind"] != "exposure"
            is_covered = theirs and ours and is_exact(theirs) and is_exact(ours) and is_ours
            if there and here and there.processor != here.processor and not is_covered:
                reasons.append(f"the processor was {there.processor} and is {here.processor} here")
            elif there and here and there.host != here.host and first and first.event["kind"] == "scalars":
                reasons.append("it ran on another machine")
        return (
            Excuse(f"Its machine may round differently from this one: {'; '.join(dict.fromkeys(reasons))}.")
            if reasons
            else None
        )
