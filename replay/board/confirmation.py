"""The freeze, the reveal, and the one scoring of the confirmation partition."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc
import torch

from learners.engine.attempts import Attempt
from learners.engine.execute import StoredState, resumed
from learners.engine.experiment import Experiment
from learners.engine.fold import Fold
from learners.engine.recorder import Recorder
from learners.study.runner import endings, own_stream
from learners.study.runs import planned_runs
from learners.workers import WorkerLost
from ledger.errors import BadInput
from ledger.events.transport import Freeze, Reveal
from ledger.store.commits import sha256
from ledger.store.reader import Ledger
from ledger.store.writer import StreamWriter, events_as_batches
from replay.board.examination import examine_confirmation
from replay.catalogue import Catalogue, Extent, Recorded, events_of, read_events
from replay.supplies import profile_for
from replay.workbench import Workbench


class NotFrozen(BadInput):
    """Some run could still change."""


class AlreadyScored(BadInput):
    """Confirmation is scored once."""


@dataclass(frozen=True)
class _Scoring:
    folder: Path
    attempt: Attempt
    state: StoredState
    extents: list[Extent]
    seed: int


def score_confirmation(
    experiment: Experiment, digest: str, seeds: dict[str, int], folder: Path, workers: int | None
) -> None:
    """Freeze the plan's runs, reveal each family's seed, and score the runs that are not yet scored."""
    with Workbench(folder, learners=list(experiment.trusted), workers=workers) as bench:
        catalogue, ledger = bench.catalogue, bench.catalogue.ledger
        completed = _completed_runs(catalogue, digest)
        refuse_revealed(ledger, digest, seeds.values())
        scores = ledger.table("board_score", ["run_id", "partition"]).to_pylist()
        scored = {row["run_id"] for row in scores if row["partition"] == "confirmation"}
        due = [
            each
            for each in completed
            if each.attempt.start.family in seeds and each.attempt.run_id not in scored
        ]
        if not due:
            raise AlreadyScored(f"{folder}: confirmation has been scored, and is scored only once")
        if not any(event.plan == digest for _, _, event in events_of(ledger, Freeze)):
            lines = "".join(f"{each.attempt.run_id} {_final_digest(bench, each)}\n" for each in completed)
            freeze = Freeze(digest, len(completed), sha256(lines.encode()))
            StreamWriter(folder).commit(
                events_as_batches([freeze, *(Reveal(digest, *each) for each in seeds.items())])
            )
        jobs = defaultdict(list)
        for each in due:
            state, extents = bench.states.at_boundary(each, None), catalogue.extents([each.attempt])
            seed = seeds[str(each.attempt.start.family)]
            jobs[profile_for(each)].append(_Scoring(folder.resolve(), each.attempt, state, extents, seed))
        for profile, own in jobs.items():
            for _, result in bench.pool(profile).map(_score, experiment, own):
                if isinstance(result, WorkerLost):
                    raise result


def refuse_revealed(ledger: Ledger, digest: str, seeds: Collection[int]) -> None:
    """A plan made after its confirmation words were known may have been tuned to them."""
    plans = ledger.table("plan", ["digest", "time_ns"]).to_pylist()
    planned_ns = min((row["time_ns"] for row in plans if row["digest"] == digest), default=math.inf)
    for row in ledger.table("reveal", ["plan", "seed", "time_ns"]).to_pylist():
        if row["seed"] in seeds and row["plan"] != digest and row["time_ns"] < planned_ns:
            raise BadInput(
                f"{ledger.folder}: an earlier plan has revealed the confirmation_seed {row['seed']}. "
                "A changed plan needs a new one"
            )


def _completed_runs(catalogue: Catalogue, digest: str) -> list[Recorded]:
    if digest not in catalogue.plans:
        raise NotFrozen(
            f"{catalogue.ledger.folder}: does not hold this study's plan. Run the study first; if you have, "
            "the file has changed since, perhaps in its confirmation_seed"
        )
    planned, ended = planned_runs(catalogue.plans[digest], digest), endings(catalogue.ledger)
    if unfinished := planned.keys() - ended.keys():
        raise NotFrozen(
            f"{len(unfinished)} of {len(planned)} runs have not ended, and confirmation follows the freeze"
        )
    run_ids = [
        run_id
        for run_id, start in planned.items()
        if start.role == "planned" and ended[run_id] == "completed"
    ]
    return [catalogue.lineage(run_id) for run_id in sorted(run_ids)]


def _final_digest(bench: Workbench, recorded: Recorded) -> str:
    _, rows = max(bench.states.boundaries(recorded).items())
    parts = sorted((row["part"].encode(), row["digest"].encode()) for row in rows if row["learned"])
    return sha256(b"".join(b"%s %s\n" % part for part in parts))


@torch.no_grad()
def _score(experiment: Experiment, job: _Scoring) -> None:
    """The events go on from the run's last, as they would have had the seed been known when it ended."""
    fold = Fold(experiment, [job.attempt], Recorder(own_stream(job.folder).commit))
    tables = read_events(job.extents, [job.attempt]).values()
    count = sum(len(table.filter(pc.field("attempt") == job.attempt.id)) for table in tables)
    fold.roster.recorder.skip_to(fold.roster.rows, count)
    examine_confirmation(fold, resumed(fold, job.state).state, job.seed)
    fold.roster.recorder.flush()
