"""Holding a script against itself, to learn whether anyone could audit it, and if not, why."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec

from trainledger.ledger.events.state import INDEX_PART
from trainledger.ledger.leaves.states.generators import same_state
from trainledger.ledger.leaves.states.state_files import StateFiles
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.numerics.jobs import REPEATABLE_ON_A_GPU, is_exact, may_vary
from trainledger.ledger.store.reader import Folder
from trainledger.replay.audits.advice import unkept_state, why_unrepeatable, why_unresumable
from trainledger.replay.audits.matching import Matching
from trainledger.replay.findings import one_line
from trainledger.replay.judge.differences import Difference, Series
from trainledger.replay.judge.wording import listed, name_of
from trainledger.replay.records.history import History, Span
from trainledger.replay.scripts.script import SCRIPTED_CLOCK, Script, kept_state

_SEED_CALLS = {"torch": "torch.manual_seed", "python": "random.seed", "numpy": "numpy.random.seed"}


class Rehearsal(msgspec.Struct, frozen=True):
    """One thing that an audit needs of a script. A `notice` limits how it can be audited, and is no fault."""

    check: Literal["repeats", "resumes", "arithmetic"]
    status: Literal["pass", "fail", "notice"]
    detail: str


def rehearse(
    command: Sequence[str], *, steps: int = 20, ignore: Sequence[str] = (), log: Folder | None = None
) -> list[Rehearsal]:
    """Run a job's first steps twice, and again from a checkpoint halfway through. None of your files is changed.

    The result names anything that would prevent an exact resume or audit, such as an unseeded generator or state that
    is not saved. The command's output is added to the file `log`.
    """
    if steps < 2:
        raise BadInput(f"a rehearsal needs at least 2 steps, found {steps}")
    with Script(command, log=None if log is None else Path(log)) as script:
        span, middle = Span(None, steps), steps // 2
        one = _first_run(script, span, middle)
        if first := min(one.boundaries, default=0):  # Its steps do not count from 0.
            span, middle = Span(None, first + steps), first + middle
            one = _first_run(script, span, middle)
        repeats, varying = _repeats(script, one, span, middle, ignore)
        resumes = [] if repeats.status == "fail" else [_resumes(script, one, span, middle, ignore, varying)]
        return [
            msgspec.structs.replace(each, detail=one_line(each.detail))
            for each in (repeats, *resumes, _arithmetic(one))
        ]


def _first_run(script: Script, span: Span, middle: int) -> History:
    replay = script.run(span, extra_state_from=middle)
    if replay.failure or not replay.runs:
        raise BadInput(f"the command {replay.failure or 'started no run'}")
    return replay.runs[0]


def _repeats(
    script: Script, one: History, span: Span, middle: int, ignore: Sequence[str]
) -> tuple[Rehearsal, set[Series]]:
    """Also return the series that differ each time, although the training does not."""
    other = _first_run(script, span, middle)
    matching = Matching(one, other, ignore)
    difference = matching.first_in_training or _first_score(matching)
    if matching.differing and not any(series.is_training for series in matching.match):
        timed = [(script.run(span, variables=SCRIPTED_CLOCK).runs or [each])[0] for each in (one, other)]
        difference = next(iter(Matching(timed[0], timed[1], ignore).differences), None)
    if difference:
        unseeded = _differing_generators(one, other, middle)
        return Rehearsal("repeats", "fail", why_unrepeatable(difference, unseeded)), set()
    detail = f"Two runs of {one.steps - one.first_step:,} steps agree."
    if matching.differing:
        detail += f" No audit can confirm {_names(matching.differing)}, which differ each time, as timers do."
    return Rehearsal("repeats", "pass", detail), matching.differing


def _resumes(
    script: Script, one: History, span: Span, middle: int, ignore: Sequence[str], varying: set[Series]
) -> Rehearsal:
    if not one.boundaries:
        detail = (
            "The script saves no checkpoints, so it cannot resume, and an audit must replay all of it. Pass "
            "keep_every to watch. Then loop over watched.batches(loader), or begin the body of a `while` "
            "loop with `step, X, Y = watched.carry(step, X, Y)`, with your names for its counter and for "
            "any batch that it fetches ahead."
        )
        return Rehearsal("resumes", "notice", detail)
    if unkept := unkept_state(one):
        return Rehearsal("resumes", "fail", unkept)
    if (step := _state_from(one, middle)) is None:
        return Rehearsal("resumes", "notice", f"It ended before step {middle:,}. Ask for fewer steps.")
    rest = Span(step, min((each for each in one.boundaries if each >= (span.last or 0)), default=None))
    replay = script.run(rest, one)
    if replay.failure or not replay.runs:
        detail = f"Resuming from step {step:,}, the command {replay.failure or 'started no run'}"
        return Rehearsal("resumes", "fail", detail)
    matching = Matching(one.within(rest), replay.runs[0].within(rest), ignore)
    if difference := matching.first_in_training:
        return Rehearsal("resumes", "fail", why_unresumable(step, difference))
    if unkept_values := matching.differing - varying:
        detail = (
            f"Resuming from step {step:,} changes {_names(unkept_values)}. That depends on state that is not "
            "saved, such as a running sum. Pass it to watched.carry, or hold it in a dict that `also` names."
        )
        return Rehearsal("resumes", "fail", detail)
    return Rehearsal("resumes", "pass", f"Resuming from step {step:,} gives the same bits.")


def _first_score(matching: Matching) -> Difference | None:
    return next((each for each in matching.differences if each.series.kind == "evaluation"), None)


def _names(series: set[Series]) -> str:
    return listed(sorted(name_of(each) for each in series if each.subject != INDEX_PART))


def _state_from(history: History, step: int) -> int | None:
    """The first state at or after this step, unless the replay ended there."""
    return next((each for each in history.boundaries if step <= each < history.steps), None)


def _differing_generators(one: History, other: History, extra_from: int | None) -> list[str]:
    step = extra_from and _state_from(one, extra_from)
    if not step or step != _state_from(other, step):
        return []
    kept = (kept_state(side, min(side.events), step) for side in (one, other))
    ours, theirs = (StateFiles(each.ledger, each.digest).read("loop")["generators"] for each in kept)
    differing = (
        name for name in sorted(ours.keys() & theirs.keys()) if not same_state(ours[name], theirs[name])
    )
    return [
        f"{name} (call {_SEED_CALLS[name]})"
        if name in _SEED_CALLS
        else f"the generator of {name.removeprefix('also ')}"
        for name in differing
    ]


def _arithmetic(history: History) -> Rehearsal:
    recorded = list(history.numerics.values())
    if recorded and all(map(is_exact, recorded)):
        return Rehearsal(
            "arithmetic", "pass", f"It runs under {recorded[0].profile}, so any machine can audit it."
        )
    if any(map(may_vary, recorded)):
        return Rehearsal(
            "arithmetic", "fail", f"Its kernels may not be deterministic: {REPEATABLE_ON_A_GPU}."
        )
    return Rehearsal(
        "arithmetic",
        "notice",
        "Only the same kind of machine can audit it exactly. Under tl.exact() any can.",
    )
