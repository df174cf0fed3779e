"""What a run that was counted by earlier rules has in common with a replay under today's."""

from contextlib import suppress

import msgspec

from trainledger.ledger.events.runs import RULES, Environment
from trainledger.replay.judge.differences import Series

RELEASES = {1: "76840ad", 2: "a998914"}
"""The commit of the last release that counted by each earlier version of the rules."""

# What each version of the rules began to count otherwise: a kind or a field, and the words for it.
_CHANGES: dict[int, dict[str, str]] = {
    2: {
        **dict.fromkeys(("data_digest", "watch.output"), "hashes of batches and outputs"),
        **dict.fromkeys(("forward", "backward", "traffic"), "counts of passes and bytes"),
        "tokens": "tokens",
    },
    3: {
        **dict.fromkeys(("flops", "compute"), "FLOPs"),
        **dict.fromkeys(("forward", "backward", "traffic"), "counts of passes and bytes"),
        **dict.fromkeys(("after_step", "after_passes"), "what each value had cost"),
        "weight_sample": "samples of the weights",
        "state": "checkpointed state other than the weights",
    },
}


def counted_otherwise(rules: int, series: Series, field: str | None) -> str | None:
    """Name a series, or a field of one, if it does not mean under these rules what it means today."""
    if series.kind == "state" and str(series.subject).startswith("model/") and field is None:
        return None
    is_ours = "." not in series.kind or series.kind.startswith("watch.")
    changes = (each for version, each in _CHANGES.items() if rules < version and is_ours)
    return next((each[field or series.kind] for each in changes if (field or series.kind) in each), None)


def which_release(rules: int) -> str:
    if rules in RELEASES:
        return (
            "An earlier release counted its work by different rules. To audit it, install trainledger at "
            f"commit {RELEASES[rules]}."
        )
    return f"Its work was counted by version {rules} of the rules, and this is version {RULES}. Install a newer trainledger."


def other_libraries(theirs: Environment, ours: Environment) -> list[str]:
    """Words for each library that both have, in other versions. The ledger's own cannot change a run's bits."""
    with suppress(msgspec.DecodeError, RecursionError):
        there, here = (msgspec.json.decode(each.versions, type=dict[str, str]) for each in (theirs, ours))
        return [
            f"{name} was {there[name]} and is {here[name]} here"
            for name in sorted(there.keys() & here.keys() - {"trainledger", "pyarrow"})
            if there[name] != here[name]
        ]
    return []
