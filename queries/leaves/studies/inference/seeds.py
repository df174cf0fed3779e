"""How many seeds a confirmation needs, from a screen's variance and the margins."""

import math
from bisect import bisect_left
from collections import defaultdict

import msgspec

from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.reader import Folder
from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.studies.inference.analysis import SHARED_VIEWS
from trainledger.queries.leaves.studies.inference.contrasts import primary_family
from trainledger.queries.leaves.studies.inference.design import StageDesign, stage_designs
from trainledger.queries.leaves.studies.inference.testing import estimates, gather_values
from trainledger.queries.leaves.studies.scripts.study import record_of, script_studies, seeds_to_confirm
from trainledger.queries.statistics.intervals import WANTED_SEEDS, t_quantile

MAX_SEEDS = 1_000_000


class SeedsNeeded(msgspec.Struct, frozen=True):
    """`sd` is the root mean square, over the screen's contrasts of this kind, of a seed's paired difference."""

    study: str | None
    family: str | None
    kind: str
    endpoint: str
    sd: float
    delta: float
    family_size: int
    seeds: int


def seeds_for(sd: float, delta: float, alpha: float, contrasts: int, power: float) -> int:
    """The fewest with which a contrast that is truly zero falls inside δ with about this probability.

    It uses a Bonferroni t interval, which is wider than max-|T|'s when contrasts are correlated.
    """

    def enough(seeds: int) -> bool:
        reach = float(t_quantile(alpha / contrasts, seeds) + t_quantile(1 - power, seeds))
        return reach * sd / math.sqrt(seeds) <= delta

    if not enough(MAX_SEEDS):
        raise BadInput(
            f"a δ of {delta:g} against a deviation of {sd:.3g} would take over {MAX_SEEDS:,} seeds"
        )
    return bisect_left(range(MAX_SEEDS), True, lo=WANTED_SEEDS, key=enough)


def _for_claims(session: Session, lead: float | None, power: float) -> list[SeedsNeeded]:
    """A row for each study of scripts. Its `delta` is the lead that is planned for."""
    needed = []
    for state in script_studies(session):
        pilot, seeds = seeds_to_confirm(record_of(session, state.digest), lead, power)
        sd = max(rival.sd or 0 for rival in pilot.rivals)
        planned_for = min(rival.lead or 0 for rival in pilot.rivals) if lead is None else lead
        needed.append(
            SeedsNeeded(state.name, None, "claim", pilot.metric, sd, planned_for, len(pilot.rivals), seeds)
        )
    return needed


def seeds_needed(ledger: Folder, *, delta: float | None = None, power: float = 0.8) -> list[SeedsNeeded]:
    """A row for each kind of contrast and endpoint in the screens. `delta` is for those with no margin."""
    if not 0 < power < 1 or (delta is not None and not 0 < delta < math.inf):
        raise BadInput(f"expected a power between 0 and 1 and a finite δ above 0, found {power} and {delta}")
    with Session(ledger, keep=SHARED_VIEWS) as session:
        designs = stage_designs(session)
        gather_values(session)
        needed = _for_claims(session, delta, power) + [
            row
            for each in designs
            if each.role == "screen"
            for row in _from_screen(session, each, designs, delta, power)
        ]
    if not needed:
        raise BadInput(
            f"{ledger}: to estimate the seeds, it needs a study that has run on two or more seeds, and the "
            "smallest difference that matters (--delta)"
        )
    return needed


def _from_screen(
    session: Session, screen: StageDesign, designs: list[StageDesign], delta: float | None, power: float
) -> list[SeedsNeeded]:
    contrasts = primary_family(screen)
    confirmations = [each for each in designs if each.study == screen.study and each.role == "confirmation"]
    size = max((len(primary_family(each)) for each in confirmations), default=0) or len(contrasts)
    variances = defaultdict(list)
    for contrast, row in zip(contrasts, estimates(session, screen, contrasts), strict=True):
        if row["se"] is not None and contrast.kind in screen.analysis.contrasts:
            variances[contrast.cell.family, contrast.kind, contrast.endpoint, contrast.reading].append(
                row["se"] ** 2 * row["n_seeds"]
            )
    needed = []
    for (family, kind, endpoint, reading), same in variances.items():
        if margin := screen.delta(endpoint) or (None if reading.is_count else delta):
            sd = math.sqrt(math.fsum(same) / len(same))
            seeds = seeds_for(sd, margin, screen.analysis.alpha, size, power)
            needed.append(SeedsNeeded(screen.study, family, kind, endpoint, sd, margin, size, seeds))
    return needed
