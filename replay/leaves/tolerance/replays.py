"""Replays of a job on the CPU, in a precision of the audit's choosing."""

from collections.abc import Mapping
from typing import Any

from trainledger.replay.audits.spans import unusable_state
from trainledger.replay.audits.stages import Stage
from trainledger.replay.findings import NotReplayable
from trainledger.replay.leaves.tolerance.stand_ins import arithmetic
from trainledger.replay.records.history import History, Span
from trainledger.replay.scripts.script import Script


class Replays:
    """`first` is the first replay that was made."""

    def __init__(self, script: Script, stage: Stage) -> None:
        self._script, self._stage, self._history = script, stage, stage.history
        self.first: History | None = None

    def mark(self, start: int | None) -> int:
        """Return the step of the first state that a replay from this start comes to."""
        return self._history.boundaries[0] if start is None else start

    def run(
        self,
        start: int | None,
        precision: str = "float32",
        variables: Mapping[str, str] = {},
        source: History | None = None,
        **requested: Any,
    ) -> History:
        """Run the script from a state of the job, or of `source`.

        Where the job's draws cannot be repeated, the two precisions draw differently.
        """
        history, is_rounded = self._history, precision != "float32"
        redraws = history.had_gpu or (is_rounded and self.first and not _same_kind(history, self.first))
        variables = {
            **arithmetic(precision, int(is_rounded) if redraws else None, history.had_gpu),
            **variables,
        }
        source = source or self._stage.source_of(start, as_restored=True)
        if start is not None and (reason := unusable_state(source, start)):
            raise NotReplayable(reason)
        made = self._script.run(Span(start, None), source, variables, **requested)
        if made.failure or not made.runs:
            raise NotReplayable(f"The command {made.failure or 'started no run'}")
        own = (each for each in made.runs if _config(each) == _config(history))
        replayed = next(own, made.runs[0])
        if self.mark(start) not in replayed.marks.get(0, ()):
            raise NotReplayable(f"The command never reached the checkpoint at step {self.mark(start):,}.")
        self.first = self.first or replayed
        return replayed


def _config(history: History) -> str | None:
    return history.config_of(history.shares[0].recorded)


def _same_kind(one: History, other: History) -> bool:
    """Whether two processors are of one architecture. Another draws other dropout masks from the same seed."""
    environments = (each.shares[0].recorded.environment for each in (one, other))
    return len({each and each.processor.partition(" ")[0] for each in environments}) == 1
