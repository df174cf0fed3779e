"""The freeze, the reveal, and the one scoring of the confirmation partition."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc
import torch

from trainledger.learners.engine.lanes import Lanes
from trainledger.learners.execution.attempts import Attempt
from trainledger.learners.execution.execute import StoredState, resumed
from trainledger.learners.execution.experiment import Experiment
from trainledger.learners.execution.fold import Fold
from trainledger.learners.registry import kind_of
from trainledger.learners.study.runner import endings, own_stream
from trainledger.learners.study.runs import planned_runs
from trainledger.learners.study.workers import WorkerLost
from trainledger.ledger.events.transport import Freeze, Reveal
from trainledger.ledger.leaves.studies.recorder import Recorder
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.commits import sha256
from trainledger.ledger.store.reader import Ledger
from trainledger.ledger.store.writer import StreamWriter, events_as_batches
from trainledger.replay.leaves.studies.records.catalogue import StudyCatalogue
from trainledger.replay.leaves.studies.records.inputs import ReplayInputs, profile_for
from trainledger.replay.leaves.studies.records.states import States
from trainledger.replay.records.catalogue import Extent, Recorded, events_of, read_events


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
    with ReplayInputs(folder, learners=list(experiment.trusted), workers=workers) as inputs:
        catalogue, ledger = inputs.catalogue, inputs.catalogue.ledger
        completed = _completed_runs(catalogue, digest)
        refuse_revealed(ledger, digest, seeds.values())
        due = [
            each for each in completed if each.attempt.start.family in seeds and not _is_scored(inputs, each)
        ]
        if not due:
            raise AlreadyScored(f"{folder}: confirmation has been scored, and is scored only once")
        if not any(event.plan == digest for _, _, event in events_of(ledger, Freeze)):
            lines = "".join(f"{each.attempt.run_id} {_final_digest(inputs, each)}\n" for each in completed)
            freeze = Freeze(digest, len(completed), sha256(lines.encode()))
            StreamWriter(folder).commit(
                events_as_batches([freeze, *(Reveal(digest, *each) for each in seeds.items())])
            )
        jobs = defaultdict(list)
        for each in due:
            state, extents = States(inputs).at_boundary(each, None), catalogue.extents([each.attempt])
            seed = seeds[str(each.attempt.start.family)]
            jobs[profile_for(each)].append(_Scoring(folder.resolve(), each.attempt, state, extents, seed))
        for profile, own in jobs.items():
            for _, result in inputs.pool(profile).map(_score, experiment, own):
                if isinstance(result, WorkerLost):
                    raise result


def _is_scored(inputs: ReplayInputs, recorded: Recorded) -> bool:
    events = read_events(inputs.catalogue.extents([recorded.attempt]), [recorded.attempt])
    return bool(kind_of(inputs.catalogue.family_of(recorded.attempt.start)).confirmed_runs(events))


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


def _completed_runs(catalogue: StudyCatalogue, digest: str) -> list[Recorded]:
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


def _final_digest(inputs: ReplayInputs, recorded: Recorded) -> str:
    _, rows = max(States(inputs).boundaries(recorded).items())
    parts = sorted((row["part"].encode(), row["digest"].encode()) for row in rows if row["learned"])
    return sha256(b"".join(b"%s %s\n" % part for part in parts))


@torch.no_grad()
def _score(experiment: Experiment, job: _Scoring) -> None:
    """The events go on from the run's last, as they would have had the seed been known when it ended."""
    fold = Fold(experiment, [job.attempt], Recorder(own_stream(job.folder).commit))
    tables = read_events(job.extents, [job.attempt]).values()
    count = sum(len(table.filter(pc.field("attempt") == job.attempt.id)) for table in tables)
    fold.runs.recorder.skip_to(fold.runs.rows, count)
    state, lanes = resumed(fold, job.state).state, Lanes(fold.runs, fold.everyone)
    kind_of(fold.family).confirm(fold.learner, state, lanes, fold.family, job.seed)
    fold.runs.recorder.flush()
