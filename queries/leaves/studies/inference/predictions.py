"""The seven predictions. Each is what one explanation of an order effect leads you to expect, as a claim.

One is supported if its claim holds on every family, and contradicted if it is refuted on any. All their
intervals are one simultaneous family, apart from the family that the kill rules read.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trainledger.ledger.events.analysis import PredictionEstimate, PredictionVerdict
from trainledger.ledger.leaves.studies.plan import Levels, Predictions
from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.studies.inference.claims import (
    Claim,
    Given,
    Interval,
    Joined,
    Known,
    Quantity,
    all_of,
    any_of,
    falls,
    no_worse,
    rises,
)
from trainledger.queries.leaves.studies.inference.costs import Costs, trade
from trainledger.queries.leaves.studies.inference.design import Cell, StageDesign
from trainledger.queries.leaves.studies.inference.measures import Measures, Setting
from trainledger.queries.leaves.studies.inference.testing import infer
from trainledger.queries.statistics.intervals import Floats

_ROUNDING = 1e-12


@dataclass
class Evidence:
    """`target` is the method under test, and `reference` the plain network that it is set against."""

    plan: Predictions
    confirmation: Measures
    strata: Measures | None
    costs: Costs
    target: str | None
    reference: str | None

    @property
    def horizon(self) -> int:
        plan = self.confirmation.design.plan
        return min(
            self.confirmation.blocks, (plan and plan.study.scoring.horizon) or self.confirmation.blocks
        )

    def on_each_family(self, claim: Callable[[Cell], Claim]) -> Claim:
        families = dict.fromkeys(cell.family for cell in self.confirmation.design.cells)
        return all_of(*(claim(Cell(family, self.target, "none")) for family in families))

    def quantity(
        self, name: str, values: Floats, endpoint: str = "final", stage: Measures | None = None
    ) -> Quantity:
        stage = stage or self.confirmation
        delta = self.plan.censored_delta if endpoint == "censored" else stage.design.delta(endpoint)
        return Quantity(name, stage.seeds, np.where(np.abs(values) <= _ROUNDING, 0, values), delta)

    def gain(self, name: str, cell: Cell, other: Cell, measure: str) -> Quantity:
        """Return how much better the first cell scores, whichever way its metric points."""
        reading = self.confirmation.design.endpoints[cell.family].get("mean_final")
        sign = -1 if reading and reading.direction == "lower" else 1
        return self.quantity(
            f"on {cell.family}, {name}", sign * self.confirmation.change(cell, other, measure)
        )

    def affordable(self, name: str, cell: Cell, other: Cell) -> Claim:
        """A cell is on the other's frontier of costs unless it is dearer in something and cheaper in nothing."""
        if cell not in self.costs or other not in self.costs:
            return Known(None, f"on {cell.family}, {name} has no budget to compare")
        found = trade(self.costs[cell], self.costs[other], self.confirmation.design.analysis.tolerance)
        return Known(not found.dearer or bool(found.cheaper), f"on {cell.family}, {name} {found}")


def _with_an_effect(
    evidence: Evidence, cell: Cell, cut: str, claim: Callable[[Setting, Floats], Claim]
) -> Claim:
    setting = Setting([cell.family], cell.method, evidence.horizon)
    natural = evidence.confirmation.order_effect(setting, beside=cut)
    return Given(
        rises(evidence.quantity(f"on {cell.family}, the order effect", natural)), claim(setting, natural)
    )


def capacity(evidence: Evidence) -> Claim:
    def opposed(setting: Setting, natural: Floats) -> Claim:
        gamma = evidence.confirmation.order_effect(setting, "cap") - natural
        return falls(evidence.quantity(f"on {setting.families[0]}, its change under cap", gamma))

    strata, levels = evidence.strata, evidence.plan.overlap
    most: Claim = Known(None, "the plan has no strata of overlap")
    if strata and levels:
        settings = dict(zip(("low", "high"), _at_levels(evidence, levels), strict=True))
        effects = {level: strata.order_effect(each, beside="cap") for level, each in settings.items()}
        low, high = (strata.order_effect(each, "cap") - effects[level] for level, each in settings.items())
        shown = (
            evidence.quantity(f"at {level} overlap, the order effect", each, stage=strata)
            for level, each in effects.items()
        )
        change = evidence.quantity("the change under cap, at high overlap less low", high - low, stage=strata)
        most = Given(any_of(*map(rises, shown)), falls(change))
    return all_of(evidence.on_each_family(lambda cell: _with_an_effect(evidence, cell, "cap", opposed)), most)


def shared_state(evidence: Evidence) -> Claim:
    def smaller(setting: Setting, natural: Floats) -> Claim:
        cell = Cell(setting.families[0], setting.method, "none")
        change = evidence.confirmation.order_effect(setting, "state", pointing="state") - natural
        post = evidence.gain(
            "the gain in post scores under state", cell._replace(cuts="state"), cell, "mean_post"
        )
        return all_of(
            falls(evidence.quantity(f"on {cell.family}, its change under state", change)), no_worse(post)
        )

    return evidence.on_each_family(lambda cell: _with_an_effect(evidence, cell, "state", smaller))


def facilitation(evidence: Evidence) -> Claim:
    def slower(cell: Cell, measure: str, name: str) -> Claim:
        change = evidence.confirmation.change(cell._replace(cuts="fac"), cell, f"{measure}_later")
        return rises(evidence.quantity(f"on {cell.family}, the change in {name} under fac", change, measure))

    return evidence.on_each_family(
        lambda cell: any_of(slower(cell, "n_star", "n*"), slower(cell, "censored", "the censored share"))
    )


def lock_in(evidence: Evidence) -> Claim:
    def ahead(cell: Cell) -> Claim:
        reviewed = cell._replace(cuts="lock")
        lead = evidence.gain("the lead over lock with the first module out", cell, reviewed, "removal_later")
        return all_of(rises(lead), evidence.affordable("the irreversible arm", cell, reviewed))

    return evidence.on_each_family(ahead)


def _on_the_frontier(evidence: Evidence, methods: Sequence[str]) -> Claim:
    def matches(null: Cell, cell: Cell) -> Claim:
        gains = [
            evidence.gain(f"the lead of {null.method} in {measure}", null, cell, measure)
            for measure in ("mean_final", "worst_final")
        ]
        return all_of(*map(no_worse, gains), evidence.affordable(str(null.method), null, cell))

    if not methods:
        return Known(None, "the plan names no such method")
    return evidence.on_each_family(
        lambda cell: any_of(*(matches(cell._replace(method=each), cell) for each in methods))
    )


def interference(evidence: Evidence) -> Claim:
    return _on_the_frontier(evidence, evidence.plan.interference)


def curriculum(evidence: Evidence) -> Claim:
    return _on_the_frontier(evidence, evidence.plan.curriculum)


def _at_levels(evidence: Evidence, levels: Levels) -> list[Setting]:
    return [Setting(families, evidence.target, evidence.horizon) for families in (levels.low, levels.high)]


def setting(evidence: Evidence) -> Claim:
    strata, plan = evidence.strata, evidence.plan
    if strata is None:
        return Known(None, "the plan has no stage of strata")
    usual = Setting(
        list(dict.fromkeys(cell.family for cell in strata.design.cells)), evidence.target, evidence.horizon
    )
    dials = {
        "high overlap": plan.overlap and _at_levels(evidence, plan.overlap),
        "high conflict": plan.conflict and _at_levels(evidence, plan.conflict),
        "the long horizon": strata.blocks > usual.horizon and [usual, usual._replace(horizon=strata.blocks)],
        "the plain network": evidence.reference and [usual, usual._replace(method=evidence.reference)],
    }
    return all_of(
        *(
            _moves(evidence, strata, dial, *pair)
            if pair
            else Known(None, f"the plan has no strata with {dial}")
            for dial, pair in dials.items()
        )
    )


def _moves(evidence: Evidence, strata: Measures, dial: str, before: Setting, after: Setting) -> Claim:
    change = strata.order_effect(after) - strata.order_effect(before)
    size = evidence.quantity(f"with {dial}, the change in the order effect", change, stage=strata)
    tasks, reversals = strata.tasks(before.families[0]), []
    comparable = all(strata.tasks(family) == tasks for family in (*before.families, *after.families))
    for task in tasks if comparable else ():
        for position in range(1, len(tasks) + 1):
            first, second = (
                evidence.quantity(
                    f"{word} {dial}, the effect of position {position} on {task}",
                    strata.position_effect(each, task, position),
                    stage=strata,
                )
                for word, each in (("without", before), ("with", after))
            )
            reversals += [all_of(rises(first), falls(second)), all_of(falls(first), rises(second))]
    summaries = {
        False: f"with {dial}, no position effect reverses",
        None: f"with {dial}, a reversal is undecided",
    }
    signs = Joined(reversals, True, summaries) if comparable else Known(None, summaries[None])
    return any_of(rises(size), falls(size), signs)


PREDICTIONS = {
    capacity: "Equal quotas of capacity work against the order effect, most of all where tasks overlap most.",
    shared_state: "Resetting the shared state shrinks the order effect, and tasks are learned no worse.",
    facilitation: "Without the messages of earlier modules, later tasks take more examples or are more often not learned.",
    lock_in: "Commitments made for good beat those that are reviewed, even with the first module out, costs included.",
    interference: "An ordinary remedy for forgetting reaches the same frontier of scores and costs.",
    curriculum: "A plain network in a well-chosen order reaches the same frontier, with its search paid for.",
    setting: "The order effect changes in size or in sign with each of overlap, conflict, horizon and method.",
}


def tested_predictions(
    session: Session, designs: list[StageDesign], costs: Costs, withheld: bool
) -> tuple[list[PredictionVerdict], list[PredictionEstimate]]:
    """`designs` are all the stages of one study. Nothing is returned unless its plan registers the predictions."""
    by_role = {design.role: design for design in designs}
    main = by_role.get("confirmation")
    if not (main and main.plan and main.plan.study.predictions):
        return [], []
    if withheld or len(main.targets) != 1:
        why = "withheld, because a contract check failed" if withheld else "it needs one method under test"
        return judged(main, [Known(None, why)] * len(PREDICTIONS))
    target, reference = main.targets[0], next(iter(main.having("is_order_reference")), None)
    rows = session.rows(
        Path(__file__).with_name("measures.sql").read_text(encoding="utf-8"),
        {"study": main.study, "methods": [target, reference]},
    )
    screens = [design.stage for design in designs if design.role == "screen"]
    strata = Measures(by_role["strata"], screens, rows) if "strata" in by_role else None
    evidence = Evidence(
        main.plan.study.predictions, Measures(main, screens, rows), strata, costs, target, reference
    )
    return judged(main, [prediction(evidence) for prediction in PREDICTIONS])


def judged(
    design: StageDesign, claims: Sequence[Claim]
) -> tuple[list[PredictionVerdict], list[PredictionEstimate]]:
    """Give the claims' quantities their simultaneous intervals, and each prediction its verdict."""
    quantities = [list(dict.fromkeys(claim.quantities())) for claim in claims]
    intervals = _intervals(design, [quantity for own in quantities for quantity in own])
    verdicts, estimates = [], []
    for prediction, claim, own in zip(PREDICTIONS, claims, quantities, strict=True):
        holds, reasons = claim.judged(intervals)
        name = prediction.__name__
        verdicts.append(
            PredictionVerdict(
                design.study,
                name,
                PREDICTIONS[prediction],
                "undecided" if holds is None else "supported" if holds else "contradicted",
                "; ".join(reasons),
            )
        )
        estimates += [
            PredictionEstimate(
                design.study, name, each.name, len(each.seeds), each.delta, *intervals.get(each, ())
            )
            for each in own
        ]
    return verdicts, estimates


def _intervals(design: StageDesign, quantities: list[Quantity]) -> dict[Quantity, Interval]:
    """As for contrasts, all zeros give a point, and any other constant or a missing value gives no interval."""
    whole = [each for each in quantities if len(each.seeds) > 1 and np.isfinite(each.values).all()]
    varying = [each for each in whole if np.ptp(each.values) > _ROUNDING]
    rows: list[dict[str, Any]] = [
        {
            "seeds": each.seeds,
            "differences": each.values,
            "n_seeds": len(each.seeds),
            "estimate": float(each.values.mean()),
            "se": float(each.values.std(ddof=1)) / math.sqrt(len(each.seeds)),
        }
        for each in varying
    ]
    intervals = {each: Interval(0.0, 0.0, 0.0) for each in whole if not each.values.any()}
    for each, row, critical in zip(varying, rows, infer(rows, design)[2] if rows else (), strict=True):
        estimate, reach = row["estimate"], float(critical) * row["se"]
        intervals[each] = Interval(estimate, estimate - reach, estimate + reach)
    return intervals
