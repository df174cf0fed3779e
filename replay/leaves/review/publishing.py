"""Writing a claim, its runs and all that their replay needs as one sealed file."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec

from trainledger.ledger.events.files import Publication
from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.messages.suggest import choose_from
from trainledger.ledger.store import archive
from trainledger.ledger.store.holdings import Holding, holdings
from trainledger.ledger.store.large_blobs import has_blob, read_blob
from trainledger.ledger.store.reader import Folder, Ledger
from trainledger.ledger.store.verify import checked_ledger, seal
from trainledger.queries.comparison.compare import Question
from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.export.anonymity import Anonymizer
from trainledger.queries.leaves.export.export import Selection, write_export
from trainledger.queries.leaves.studies.scripts.judging import Outcome
from trainledger.queries.leaves.studies.scripts.study import records_of, script_studies
from trainledger.queries.tracking.run_table import RunTable
from trainledger.replay.leaves.review.cases import Case
from trainledger.replay.leaves.review.claims import case_of

_SCREEN_STATES = 2
"""Of a run that only chose settings, a review replays the score. So it needs the state before that, and its last ones."""
_MAX_SCANNED_BYTES = 1 << 20
_INPUTS = """
    select distinct path, size_bytes from sources
    where not stored and holds != 'credential' and certain and list_contains($run_ids, run_id)
    order by path
"""


class Published(msgspec.Struct, frozen=True):
    """`citation` is the sentence for the paper. `inputs` are the files that a reviewer must get elsewhere.

    `related_runs` are those of the `runs` that are no part of the claim, such as an earlier plan's.
    `leaks` names what could not be made anonymous, and `faults` what a review will object to.
    """

    seal: str
    citation: str
    claim: str
    verdict: Outcome
    runs: int
    failed_runs: int
    related_runs: int
    other_runs_left_out: int
    files: list[str]
    states: int
    inputs: list[str]
    size_bytes: int
    leaks: list[str]
    faults: list[str]


def publish(
    ledger: Folder,
    file: Folder,
    *,
    study: str | None = None,
    key: Folder | None = None,
    passphrase: str | Callable[[], str] | None = None,
    metric: str | None = None,
    better: str | None = None,
    margin: float = 0.0,
    by: str = "method",
    at: str = "examples",
    lower: bool | None = None,
    budget: float | None = None,
    where: str | None = None,
    tune: str | Sequence[str] = (),
    select_by: str | None = None,
    select_lower: bool | None = None,
) -> Published:
    """Write one file with a study's claim, all its runs, their code, and the checkpoints that a review needs.

    `study` may be left out if the ledger has only one. For runs that had no study file, give `metric` and the method
    that is `better`, with the options of `compare`. The file then holds every run of the ledger, and says that the
    claim was made after the runs. `key` signs it, as for `seal`. Host names, user names and home paths are left out.
    """
    file = Path(file).resolve()
    if file.is_dir() or not file.parent.is_dir():
        raise BadInput(
            f"cannot write {file}: " + ("it is a folder" if file.is_dir() else "its folder does not exist")
        )
    if file.exists() and (file.samefile(ledger) or not file.name.endswith(".zip")):
        raise BadInput(f"{file} exists, and is not an earlier .zip to replace")
    asked = Question(
        metric=metric or "",
        by=by,
        at=at,
        lower=lower,
        budget=budget,
        where=where,
        tune=tune,
        select_by=select_by,
        select_lower=select_lower,
    )
    source = checked_ledger(ledger)[0]
    with (
        Session(source) as session,
        tempfile.TemporaryDirectory(prefix=".trainledger-", dir=file.parent) as scratch,
    ):
        claim = _claim(session, study, asked, better, margin)
        case = case_of(session, claim)
        selection = Selection(session, None if claim.plan is None else _runs_of(session, claim.plan, case))
        held = _needed(source, case, selection.runs)
        anonymizer = Anonymizer(source, _fixed_texts(source, selection, held))
        folder = Path(scratch, "ledger")
        write_export(source, selection, folder, held, [claim], anonymizer)
        digest = seal(folder, key=key, passphrase=passphrase)
        with Session(folder) as published:
            case = case_of(published, claim)
            inputs = published.rows(_INPUTS, {"run_ids": case.run_ids})
        archive.pack(folder, file)
    options = "--run-code --data FOLDER" if inputs else "--run-code"
    return Published(
        seal=digest,
        citation=(
            f"The runs behind this claim are in {file.name}, whose seal is {digest}. "
            f"To check them, run `trainledger review {file.name} {options} --seal {digest}`."
        ),
        claim=case.sentence,
        verdict=case.verdict,
        runs=len(selection.runs),
        failed_runs=len(case.failed),
        related_runs=len(selection.runs - set(case.run_ids)),
        other_runs_left_out=selection.left_out,
        files=sorted({path for each in held if each.kind == "code" for path in each.paths.values()}),
        states=sum(each.kind == "state" for each in held),
        inputs=list(dict.fromkeys(row["path"] for row in inputs)),
        size_bytes=file.stat().st_size,
        leaks=anonymizer.leaks,
        faults=[each.sentence for each in case.remarks if each.is_fault],
    )


def _claim(
    session: Session, study: str | None, asked: Question, better: str | None, margin: float
) -> Publication:
    if asked.metric or better:
        if study or not (asked.metric and better):
            raise BadInput(
                "give either --study, or for runs that had no study file both --metric and --better"
            )
        chosen = RunTable(session).matching(asked.where)["run_id"].to_pylist() if asked.where else ()
        question = msgspec.json.encode(asked).decode()
        return Publication(question=question, better=better, margin=margin, chosen=tuple(chosen))
    if asked != Question(metric="") or margin:
        raise BadInput(
            "a study's plan fixes its claim, so the options of `compare` apply only with --metric and --better"
        )
    plans = {
        row["study"]: row["plan"]
        for row in session.rows("select study, plan from studies order by registered_ns")
    }
    replaced = {each.digest for each in records_of(session)} - {
        each.digest for each in script_studies(session)
    }
    current = {name: plan for name, plan in plans.items() if plan not in replaced}
    current = {name.partition("@")[0]: plan for name, plan in reversed(current.items())} | current
    if not current:
        raise BadInput(
            "the ledger has no study. To publish runs that had no study file, state the claim with --metric "
            "and --better"
        )
    if study is None and len(set(current.values())) > 1:
        raise BadInput(f"the ledger has several studies, so name one with --study: {', '.join(current)}")
    if study not in (None, *current):
        raise BadInput(f"there is no study {study!r}; {choose_from(str(study), current)}")
    return Publication(plan=current[study] if study else next(iter(current.values())))


def _runs_of(session: Session, plan: str, case: Case) -> list[str]:
    """All the plan's runs, those of each other plan of its name or command, and any run that a check mentions."""
    names = {
        row["plan"]: row["study"].partition("@")[0] for row in session.rows("select plan, study from studies")
    }
    commands = {each.digest: each.study.command for each in records_of(session)}
    kin = {
        each for each in names if names[each] == names[plan] or commands.get(each, ()) == commands.get(plan)
    }
    mentioned = {
        each.run_id for state in script_studies(session) if state.digest == plan for each in state.findings
    }
    rows = session.rows("select run_id, plan, study from runs")
    return [
        row["run_id"]
        for row in rows
        if row["plan"] in kin or row["study"] == names[plan] or row["run_id"] in mentioned
    ]


def _needed(source: Ledger, case: Case, runs: set[str]) -> list[Holding]:
    """The code of every run, and the states of those that a review replays. Artifacts and logged media stay behind."""
    held = [each for each in holdings(source) if each.run_id in runs]
    states = defaultdict(list)
    for each in sorted((each for each in held if each.kind == "state"), key=lambda each: each.step or 0):
        states[each.run_id].append(each)
    parents = {row["parent_run_id"] for row in source.table("fork").to_pylist()}
    replayed = runs if case.is_of_orders else {*case.run_ids, *parents} & runs
    needed = [each for each in held if each.kind == "code"]
    scored_at = {each.run_id: each.step for each in case.screened}
    for run_id in replayed:
        own, step = states[run_id], scored_at.get(run_id)
        if run_id in scored_at:
            before = [each for each in own if step is not None and (each.step or 0) < step][-1:]
            own = [each for each in own[:-_SCREEN_STATES] if each in before] + own[-_SCREEN_STATES:]
        needed += own
    return [each for each in needed if all(has_blob(source.folder, digest) for digest in each.sizes)]


def _fixed_texts(source: Ledger, selection: Selection, held: list[Holding]) -> Iterator[tuple[str, str]]:
    for row in source.table("plan").to_pylist():
        if row["digest"] in selection.plans:
            yield "the study's plan", row["document"]
    files = {
        digest: path if each.kind == "code" else f"the checkpoint file {path}"
        for each in held
        for digest, path in each.paths.items()
        if each.sizes[digest] <= _MAX_SCANNED_BYTES
        and (each.kind == "code" or (path.endswith(".json") and path != "index.json"))
    }
    for digest, path in files.items():
        yield path, b"".join(read_blob(source.folder, digest)).decode(errors="replace")
