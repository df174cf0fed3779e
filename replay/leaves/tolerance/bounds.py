"""What a verdict of `consistent` could have seen, and when that is too little to give it."""

import re
from statistics import median

import pyarrow.compute as pc

from trainledger.replay.audits.overlap import Overlap
from trainledger.replay.judge.wording import listed
from trainledger.replay.leaves.tolerance.observations import Observations
from trainledger.replay.leaves.tolerance.tolerances import MOST_GAIN_ERROR, MOST_SCORE_ERROR
from trainledger.replay.records.history import History

_LEAST_COST_SHARE = 0.8


def why_not_consistent(seen: list[Observations], history: History, overlaps: list[Overlap]) -> str | None:
    """No span differed. Say why the job as a whole does not earn the verdict all the same."""
    hidden = [reason for each in seen for reason in each.hidden]
    n_clear = sum(len(each.clear) for each in seen)
    if n_clear < max(1, len(hidden)):
        return (
            "Rounding noise hides too much of its training: "
            f"{hidden[-1] if hidden else 'no step was replayed'}."
        )
    for each in overlaps:
        if each.is_throughout and not re.search("train", each.metric, re.IGNORECASE):
            return f"{each.metric} was measured on examples that the job trained on."
    if cheaper := _cheaper_elsewhere(seen, history):
        return f"Its other steps claim {cheaper:.0%} fewer FLOPs for each example or token than any that was replayed."
    return None


def _cheaper_elsewhere(seen: list[Observations], history: History) -> float | None:
    """Only the first steps after a state are replayed, so the counts of the others are held against theirs."""
    if (exposures := history.events[0].get("exposure")) is None:
        return None
    unit = "examples" if exposures["tokens"].null_count else "tokens"

    if history.flops(history.first_step, history.steps) is None:
        return None

    def cost(first: int, last: int) -> float:
        amount = pc.sum(exposures.filter((pc.field("_at") >= first) & (pc.field("_at") < last))[unit]).as_py()
        return (history.flops(first, last) or 0) / (amount or 1)

    least = min((cost(*steps) for each in seen for steps in each.steps), default=0)
    overall = cost(history.first_step, history.steps)
    return 1 - overall / least if least > 0 and overall < _LEAST_COST_SHARE * least else None


def what_could_be_seen(seen: list[Observations]) -> list[str]:
    lines, clear = [], [movements for each in seen for movements in each.clear]
    if clear:
        rate = max(median(min(each.gain_tolerance, MOST_GAIN_ERROR) for each in own) for own in clear)
        distance = max(median(each.tolerance for each in own) for own in clear)
        lines.append(
            f"In the first steps after {len(clear):,} checkpoints, a learning rate {rate:.1%} off would have "
            f"shown, and so would anything else that changed the weights' movement by {distance:.1%}."
        )
    if clear and (hidden := [reason for each in seen for reason in each.hidden]):
        lines.append(f"Rounding noise hid the steps after {len(hidden):,} other checkpoints: {hidden[-1]}.")
    if scores := [name for each in seen for name in each.scores]:
        lines.append(
            f"The saved weights give {listed(scores)} again. A value {MOST_SCORE_ERROR:.0%} off would have "
            "shown."
        )
    lines.append("Nothing shows what happened between those steps, and a careful forger can pass this check.")
    return lines
