"""The public audits, each of which joins the core's audit of a job to the leaves that extend it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from trainledger._leaves import has_leaves
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.messages.progress import Progress
from trainledger.ledger.store.reader import Folder, Ledger
from trainledger.ledger.store.verify import verify
from trainledger.replay.audits.jobs import JobAudit, job_history
from trainledger.replay.findings import Finding, NotReplayable, one_line
from trainledger.replay.records.catalogue import Catalogue

if TYPE_CHECKING:
    from trainledger.replay.leaves.recipes.limits import Limits
    from trainledger.replay.leaves.recipes.reviewer import Consent


def audit(
    ledger: Folder,
    *,
    runs: Sequence[str] = (),
    sample: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
    data: Sequence[Folder] = (),
    run_code: "Consent" = False,
    sandbox: bool = True,
    limits: "Limits | None" = None,
    steps: tuple[int, int] | None = None,
    ignore: Sequence[str] = (),
    log: Folder | None = None,
    block: int | None = None,
    learners: Sequence[str] = (),
    launcher: Sequence[str] = (),
    progress: Progress = lambda done, total: None,
) -> list[Finding]:
    """Run recorded runs again, and compare every event with the ledger's. The ledger is never changed.

    `data` lists the files and folders in which to look for the runs' data files, which are matched by hash.

    A job is replayed from its recorded code only if `run_code` allows it, in a sandbox and within `limits`. Its
    output is added to the file `log`. `sample`, `steps`, `workers` and `ignore` are as for `audit_script`.

    For an order study, `sample` is the number of runs to draw at random, and `block` replays only the Nth task of
    each. `learners` are the `package.module:Class` names that may be imported. `launcher` is a command, such as an
    emulator, to start the workers under.
    """
    from trainledger.replay.leaves.recipes.reviewer import Reviewer

    runs = [runs] if isinstance(runs, str) else runs
    data = [data] if isinstance(data, str | Path) else data
    catalogue = Catalogue(Ledger(ledger))
    chosen = sorted({catalogue.find(prefix) for prefix in runs} or catalogue.runs)
    jobs = {each for each in chosen if all(own.attempt.start.role == "job" for own in catalogue.runs[each])}
    if not jobs and (steps or ignore):
        raise BadInput(f"--{'steps' if steps else 'ignore'} applies to a job, and none was chosen")
    has_studies = len(jobs) < len(chosen) or (not runs and "plan" in catalogue.ledger.tags)
    if has_studies:
        from trainledger.replay.leaves.studies.audits import runs as studies

        findings = studies.audit(
            ledger,
            runs=runs,
            sample=sample,
            seed=seed,
            block=block,
            workers=workers,
            data=[each for each in data if not (jobs and Path(each).is_dir())],
            learners=learners,
            launcher=launcher,
            progress=progress,
        )
    else:
        verify(ledger, blobs=False)
        if not chosen:
            raise BadInput(f"{catalogue.ledger.folder}: holds no runs to audit")
        if block is not None or learners or launcher:
            raise BadInput("--block, --learner and --launcher apply to a study's runs, and none was chosen")
        findings = [Finding(each, "not_replayable", "it is a job") for each in chosen]
        for each in () if runs else sorted(catalogue.emitting_runs() - catalogue.runs.keys()):
            findings.append(Finding(each, "mismatch", "it has events, but no start", 0, "run_start"))
    reviewer = Reviewer(run_code, data if jobs else (), sandbox=sandbox, limits=limits, log=log)

    def replayed(run_id: str) -> Finding:
        try:
            return reviewer.job_audit(catalogue, run_id, ignore, steps).run(
                steps, sample, seed, workers, progress
            )
        except NotReplayable as reason:
            return Finding(run_id, "not_replayable", one_line(str(reason)))

    # The audit of a study says of a job only whether it falsely claims to be one of a plan's runs.
    return [
        replayed(each.run_id) if each.run_id in jobs and each.verdict == "not_replayable" else each
        for each in findings
    ]


def audit_script(
    ledger: Folder,
    run: str,
    command: Sequence[str],
    *,
    steps: tuple[int, int] | None = None,
    sample: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
    ignore: Sequence[str] = (),
    launcher: Sequence[str] = (),
    log: Folder | None = None,
    progress: Progress = lambda done, total: None,
) -> Finding:
    """Run `command`, with its `start_run` redirected to a scratch ledger, and compare that with the recorded run.

    If the job saved checkpoints, `steps` replays only from the first step given up to the second. `sample` replays
    that many segments (the steps between two checkpoints), drawn with `seed` or a fresh seed. It also replays the
    first segment, and each in which the job was resumed or a metric got its last value. `workers` segments are
    replayed at once, and `progress` is told how many are done, of how many.

    `launcher` is a command, such as an emulator, to start it under. Its output is added to the file `log`, and the
    files that it writes are thrown away.
    """
    verify(opened := Ledger(ledger), blobs=False)
    history = job_history(Catalogue(opened), run)
    kind, change = JobAudit, None
    if has_leaves():
        from trainledger.replay.leaves.recipes.attempts import change_of_code
        from trainledger.replay.leaves.tolerance.audit import TolerantAudit

        kind, change = TolerantAudit, change_of_code(history)
    job = kind.by_command(history, command, launcher, ignore, None if log is None else Path(log), change)
    return job.run(steps, sample, seed, workers, progress)
