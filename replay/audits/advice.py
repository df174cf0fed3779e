"""What to tell an author whose script does not match itself."""

from trainledger.ledger.numerics.jobs import REPEATABLE_ON_A_GPU
from trainledger.replay.judge.differences import Difference
from trainledger.replay.judge.wording import describe
from trainledger.replay.records.history import History

CARRY_LINE = "X, Y = watched.carry(X, Y)"


def why_unrepeatable(difference: Difference, unseeded: list[str] | None = None) -> str:
    """`difference` is the first between two replays of one command."""
    advice = f"Seed every random generator, fix the number of threads, and on a GPU {REPEATABLE_ON_A_GPU}."
    if unseeded:
        advice = f"Seed every random generator. These were not: {', '.join(unseeded)}."
    elif difference.event["kind"] in ("exposure", "checkpoint"):
        advice = (
            "Seed every random generator, also any that the data set or a loader's workers make for themselves, "
            "such as numpy.random.default_rng()."
        )
    return f"Two runs of the command differ. {describe(difference, ('one replay', 'another'))} {advice}"


def why_unresumable(step: int, difference: Difference | None = None) -> str:
    """`difference` is the first between a replay and one that went on from its state of this step."""
    advice = (
        "Some state that training uses is not saved, such as a scheduler, an average of the weights or a "
        "counter. Name it in `also`, or pass it to watched.carry."
    )
    if difference is None:
        return advice
    if difference.event["kind"] == "exposure":
        advice = (
            "The data depends on state that is not saved. If the loop fetches its next batch ahead, begin "
            f"its body with `{CARRY_LINE}`, with your names for that batch. Name a generator of your own in "
            "`also`."
        )
    sides = "the uninterrupted run", "the resumed one"
    return f"Resuming from step {step:,} changes the training. {describe(difference, sides)} {advice}"


def unkept_state(history: History) -> str | None:
    unkept = {mark["unkept"] for marks in history.marks.values() for mark in marks.values()} - {None}
    return f"Its checkpoints lack {' and '.join(sorted(unkept))}." if unkept else None
