"""A study of the user's own script, from its file to its verdict."""

import shutil
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from trainledger.learners.study.cluster import Cluster
from trainledger.learners.study.file import read_script_file
from trainledger.learners.study.registration import RunCounts, commit_plan
from trainledger.learners.study.script_code import code_in, digest_of, named_files, project_of
from trainledger.learners.study.script_file import script_study
from trainledger.learners.study.script_process import Workplace, output_file
from trainledger.learners.study.script_runner import ScriptRunner, local_pool
from trainledger.learners.study.workers import Workers
from trainledger.ledger.events.search import Choice
from trainledger.ledger.jobs.environment import available_cores, is_turned_off
from trainledger.ledger.leaves.studies.plan import register, registered_script_plans
from trainledger.ledger.leaves.studies.scripts import (
    CONFIRM,
    SCREEN,
    STAGES,
    ScriptPlan,
    ScriptRun,
    ScriptStudy,
    Settings,
    as_json,
    script_runs,
)
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.messages.progress import Progress
from trainledger.ledger.messages.suggest import choose_from
from trainledger.ledger.store.folder import MARKER, create_ledger
from trainledger.ledger.store.reader import Folder, Ledger
from trainledger.queries.comparison.direction import is_lower_better

if TYPE_CHECKING:
    from trainledger.queries.leaves.studies.scripts.record import PlannedScript, Record
    from trainledger.queries.leaves.studies.scripts.study import StudyState

_FEWEST_SEEDS = 5
_FAILURES_THAT_STOP = 3


class _Source:
    """A study's file, and the project around it. Its command runs in the file's folder."""

    def __init__(self, path: Folder) -> None:
        self.path, self.folder = Path(path), Path(path).resolve().parent
        file = read_script_file(self.path)
        try:
            self.study = script_study(file, is_lower_better)
        except BadInput as error:
            raise BadInput(f"{path}: {error}") from None
        self.project = project_of(self.study.command, self.folder)
        self.named = named_files(self.study.command, self.folder, self.project)

    def code(self, plan: ScriptPlan, record: "Record | None") -> dict[Path, str]:
        """Return the registered digest of each file that the command names, or that a run has used."""
        used = set(self.named)
        if record:
            from trainledger.queries.leaves.studies.scripts.provenance import files_used

            used |= files_used(record)
        return {
            self.project.root / path: digest for path, digest in (plan.code or {}).items() if path in used
        }

    def new_plan(self, number: int) -> ScriptPlan:
        """Fix the code as it is now. The study file is left out, since the plan holds what it says."""
        words, own = self.study.command, self.project.location(str(self.path.resolve()))
        program = str(self.folder / words[0]) if "/" in words[0] else words[0]
        is_found = shutil.which(program) or shutil.which(program, path=Path(sys.executable).parent)
        if "{" not in program and not is_found:
            raise BadInput(f"{self.path}: command: there is no program {words[0]!r}")
        script = next((word for word in words if word.endswith(".py")), None)
        if script and not {"{", "="} & set(script) and not (self.folder / script).is_file():
            raise BadInput(
                f"{self.path}: command: there is no {script} in {self.folder}, where the command runs"
            )
        if is_turned_off("code"):
            return ScriptPlan(self.study, None, number)
        code = {path: digest for path, digest in code_in(self.project).items() if path != own}
        return ScriptPlan(self.study, code, number)


@contextmanager
def _record(ledger: Folder, plan: str) -> Iterator["Record"]:
    """Read the study as it stands. DuckDB is loaded only here, so the first scripts need not wait for it."""
    from trainledger.queries.engine.session import Session
    from trainledger.queries.leaves.studies.scripts.study import record_of

    with Session(ledger) as session:
        yield record_of(session, plan)


def register_scripts(study: Folder, ledger: Folder) -> str:
    digest, _, doom = _registered(_Source(study), Path(ledger))
    if doom:
        warnings.warn(doom, stacklevel=3)
    return digest


def _registered(source: _Source, ledger: Path) -> tuple[str, ScriptPlan, str | None]:
    """Return the ledger's plan of this study, which is committed now if there is none to go on with.

    With a new plan comes the reason why it can get no verdict, if there is one.
    """
    digest, plan, is_new = _plan_for(source, ledger)
    if not is_new:
        return digest, plan, None
    create_ledger(ledger)
    runs = {run.run_id: run.listing(digest) for run in script_runs(plan.study, digest)}
    commit_plan(ledger, register(plan), runs)
    for problem in _foreseen(plan.study):
        warnings.warn(problem, stacklevel=4)
    return digest, plan, _hindsight(ledger, digest)


def _plan_for(source: _Source, ledger: Path) -> tuple[str, ScriptPlan, bool]:
    plans = registered_script_plans(Ledger(ledger)) if (ledger / MARKER).exists() else {}
    namesakes = {digest: each for digest, each in plans.items() if each.study.name == source.study.name}
    same = [digest for digest, each in namesakes.items() if each.study == source.study]
    if same and _can_go_on(source, ledger, same[-1]):
        return same[-1], plans[same[-1]], False
    plan = source.new_plan(len(namesakes) + 1)
    return register(plan).digest, plan, True


def _can_go_on(source: _Source, ledger: Path, digest: str) -> bool:
    """A plan whose first runs showed a mistake is begun afresh. One with sound results is never dropped unasked."""
    from trainledger.queries.leaves.studies.scripts.study import first_mistake

    with _record(ledger, digest) as record:
        if all(map(record.has_ended, STAGES)):
            return True
        states = Counter(run.state for run in record.runs)
        if _never_worked(source.study, states["completed"], states["failed"]):
            return False
        if mistake := first_mistake(record):
            if record.study.screen_seeds and record.has_begun(CONFIRM):
                raise BadInput(
                    f"{source.path}: {mistake.sentence}. Give the study another name to start it again"
                )
            return False
        code = source.code(record.plan, record)
    changed = [path for path, registered in code.items() if digest_of(path) != registered]
    if changed and states["completed"]:
        raise BadInput(
            f"{changed[0]} has changed since the study {source.study.name} was registered. Restore it to "
            "continue, or give the study another name to start it again"
        )
    return not changed


def _never_worked(study: ScriptStudy, completed: int, failed: int) -> bool:
    """The methods take turns, so by then each has failed, and the fault is likely the command's or the machine's."""
    return not completed and failed >= max(_FAILURES_THAT_STOP, len(study.trials))


def _hindsight(ledger: Path, digest: str) -> str | None:
    """Say if the results of the ledger's other plans already cost this one its verdict."""
    if len(registered_script_plans(Ledger(ledger))) == 1:
        return None
    from trainledger.queries.leaves.studies.scripts.attendance import other_plans
    from trainledger.queries.leaves.studies.scripts.study import records_of

    with _record(ledger, digest) as record:
        faults = [each for each in other_plans(record, records_of(record.session)) if each.fault]
    advice = "It will get no verdict; give it another name and fresh seeds"
    return f"{faults[0].sentence}. {advice}" if faults else None


def _foreseen(study: ScriptStudy) -> Iterator[str]:
    """Say what will keep the claim from a verdict, before anything is spent."""
    if len(study.confirm_seeds) < _FEWEST_SEEDS:
        yield f"a verdict needs {_FEWEST_SEEDS} seeds, and the confirmation has {len(study.confirm_seeds)}"
    better, fewest = study.claim.better, min(study.trials, key=lambda method: len(study.trials[method]))
    if len(study.trials[better]) > len(study.trials[fewest]) and "trials" not in study.claim.unequal:
        yield (
            f"{better} is tuned harder than {fewest}, which will fail a check. Give each as many settings, or if "
            'it is meant, add unequal = ["trials"] to the claim'
        )


def runs_to_do(study: Folder, ledger: Folder, stage: str | None) -> Counter[tuple[str, str]]:
    """Count by stage and method what `run_scripts` would still have to do. It writes nothing."""
    digest, plan, is_new = _plan_for(source := _Source(study), Path(ledger))
    done = set() if is_new else _exited(Path(ledger), digest)
    stages = _stages(source, stage)
    runs = (run for run in script_runs(plan.study, digest) if run.stage in stages and run.run_id not in done)
    return Counter((run.stage, run.method) for run in runs)


def _stages(source: _Source, stage: str | None) -> tuple[str, ...]:
    """The confirmation needs the screen, so asking for it asks for both."""
    if stage not in (None, *STAGES):
        raise BadInput(f"{source.path} has no stage {stage!r}; {choose_from(str(stage), STAGES)}")
    return (SCREEN,) if stage == SCREEN else STAGES


def _exited(ledger: Path, plan: str) -> set[str]:
    rows = Ledger(ledger).table("script_exit", ["plan", "planned_run"]).to_pylist()
    return {row["planned_run"] for row in rows if row["plan"] == plan}


def run_scripts(
    study: Folder,
    ledger: Folder,
    stage: str | None,
    workers: int | None,
    scheduler: str | None,
    progress: Progress,
) -> tuple["StudyState", RunCounts]:
    source, folder = _Source(study), Path(ledger)
    stages = _stages(source, stage)
    with local_pool(source.study.command, workers) if scheduler is None else Cluster(scheduler, None) as pool:
        digest, plan, doom = _registered(source, folder)
        if doom:
            raise BadInput(f"{source.path}: {doom}. To run it all the same, repeat this command")
        with ScriptRunner(plan.study, digest, folder) as runner:
            try:
                resumed = _Conductor(source, folder, digest, plan, runner, pool).run(stages, progress)
            finally:
                pool.stop()  # First, or a worker would start its next script once the runner has ended this one.
    from trainledger.queries.leaves.studies.scripts.study import records_of, state_of

    with _record(folder, digest) as record:
        state = state_of(record, records_of(record.session))
    states = Counter(run.state for run in state.runs if run.stage in stages)
    return state, RunCounts(states.total(), resumed, states["completed"], states["failed"])


class _Conductor:
    """Takes a registered study through its screen, its choice and its confirmation."""

    def __init__(
        self,
        source: _Source,
        ledger: Path,
        digest: str,
        plan: ScriptPlan,
        runner: ScriptRunner,
        pool: Workers | Cluster,
    ) -> None:
        self._source, self._ledger, self._digest, self._plan = source, ledger, digest, plan
        self._runner, self._pool = runner, pool
        self._planned = script_runs(plan.study, digest)
        self._code = source.code(plan, None)
        self._ended: dict[str, bool] = {}  # Whether each run that has ended completed.

    def run(self, stages: tuple[str, ...], progress: Progress) -> int:
        """Return how many runs had ended before."""
        self._take_stock()
        wanted = [run for run in self._planned if run.stage in stages]
        done = resumed = sum(run.run_id in self._ended for run in wanted)
        progress(done, len(wanted))
        chosen: dict[str, Settings] = {}
        for stage in STAGES:
            if stage == CONFIRM:
                chosen = self._choose()
            runs = {
                run: chosen[run.method]
                if run.trial is None
                else self._plan.study.trials[run.method][run.trial]
                for run in wanted
                if run.stage == stage and run.run_id not in self._ended
            }
            for run, failure in self._runner.run(runs, self._pool, self._workplace()):
                progress(done := done + 1, len(wanted))
                self._note_end(run, failure)
        return resumed

    def _workplace(self) -> Workplace:
        """Scripts that work side by side share out the cores. A cluster's workers have their own settings."""
        is_shared = isinstance(self._pool, Workers) and self._pool.count > 1
        threads = max(1, available_cores() // self._pool.count) if is_shared else None
        return Workplace(self._source.folder, threads, self._code)

    def _take_stock(self) -> None:
        """Learn what an earlier `run` did. It may have been killed between a script's end and its record of that."""
        started = set(Ledger(self._ledger).table("run_start", ["run_id"])["run_id"].to_pylist())
        if started.isdisjoint(run.run_id for run in self._planned):
            return
        from trainledger.queries.leaves.studies.scripts.attendance import ended_unseen

        with _record(self._ledger, self._digest) as record:
            unseen, self._code = ended_unseen(record), self._source.code(self._plan, record)
            ended: list[PlannedScript] = [run for run in record.runs if run.run_id in record.exits]
        self._ended = {run.run_id: run.state == "completed" for run in ended}
        for run in self._planned:
            if run.run_id in unseen:
                self._ended[run.run_id] = self._runner.finish(run, None) is None

    def _note_end(self, run: ScriptRun, failure: str | None) -> None:
        """Look for a mistake after the first run that completes. Further runs go on meanwhile."""
        is_first = not any(self._ended.values())
        self._ended[run.run_id] = failure is None
        if is_first and failure is None:
            with _record(self._ledger, self._digest) as record:
                self._stop_at_a_mistake(record)
        elif is_first and _never_worked(self._plan.study, 0, len(self._ended)):
            raise BadInput(
                f"the first {len(self._ended)} runs all failed, so the study has stopped. Of the last, {failure}. "
                f"Its output is in {output_file(self._ledger, run.run_id)}"
            )

    def _stop_at_a_mistake(self, record: "Record") -> None:
        from trainledger.queries.leaves.studies.scripts.study import first_mistake

        if mistake := first_mistake(record):
            raise BadInput(f"{self._source.path}: the study has stopped, since {mistake.sentence}")
        self._code = self._source.code(self._plan, record)

    def _choose(self) -> dict[str, Settings]:
        """Record each method's best settings, once. A choice that is on record stands."""
        trials = self._plan.study.trials
        if not self._plan.study.screen_seeds:
            return {method: own[0] for method, own in trials.items()}
        from trainledger.queries.leaves.studies.scripts.equality import unequal_cost_ahead

        with _record(self._ledger, self._digest) as record:
            if not record.has_begun(CONFIRM):
                self._stop_at_a_mistake(record)
                if warning := unequal_cost_ahead(record):
                    warnings.warn(warning, stacklevel=2)
            chosen = dict(record.chosen)
            for method in (
                method for method in trials if method not in record.choices or method not in chosen
            ):
                best = record.best_of(method)
                chosen[method] = next(each for each in trials[method] if as_json(each) == best)
                self._runner.record(Choice(self._digest, method, best))
        return chosen
