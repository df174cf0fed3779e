"""Checking a published claim with one call. It has no judge or statistics of its own."""

import difflib
import hashlib
import math
import time
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import matplotlib
import msgspec

from trainledger.ledger.events.files import Publication
from trainledger.ledger.messages.errors import BadInput, CorruptLedger
from trainledger.ledger.messages.progress import Progress
from trainledger.ledger.store import archive
from trainledger.ledger.store.commits import sha256
from trainledger.ledger.store.reader import Folder, Ledger
from trainledger.ledger.store.seals import seal_bytes, stored_seals
from trainledger.ledger.store.verify import verify
from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.studies.report.figures import captioned_table
from trainledger.queries.leaves.studies.report.page import page_of
from trainledger.queries.leaves.studies.scripts.judging import Outcome, judge_claim
from trainledger.queries.presentation.drawing import STYLE
from trainledger.replay.findings import Finding, one_line
from trainledger.replay.leaves.recipes.limits import Limits
from trainledger.replay.leaves.recipes.reviewer import Consent, Reviewer
from trainledger.replay.leaves.review.cases import Case, Remark
from trainledger.replay.leaves.review.claims import case_of
from trainledger.replay.leaves.review.replays import Replayed, Replays, replay_order_study
from trainledger.replay.leaves.review.rows import (
    LIMITS,
    QUESTIONS,
    Row,
    checked_rows,
    overlap_row,
    replay_row,
    row,
    verdict_row,
)
from trainledger.replay.records.catalogue import Catalogue, events_of
from trainledger.replay.scripts.scratch import temporary_folder

_KEPT_BACK_S = 2.0
"""Replays stop this long before the time is up, which leaves room to write the page."""
_ALIKE = 0.8
"""Two hashes share this much of their digits only if one was copied from the other."""


class Review(msgspec.Struct, frozen=True):
    """`rows` answers each question, and ends with the row `claim`, which repeats the `verdict` and its `sentence`.

    `claim` says what was claimed, and `limits` what no review can show.
    """

    claim: str
    verdict: Outcome
    sentence: str
    rows: list[Row]
    limits: str = LIMITS


def review(
    file: Folder,
    *,
    run_code: Consent = False,
    seal: str | None = None,
    key: Folder | None = None,
    plan: str | None = None,
    data: Folder | Sequence[Folder] = (),
    minutes: float = 10,
    output: Folder | None = None,
    sandbox: bool = True,
    limits: Limits | None = None,
    learners: Sequence[str] = (),
    log: Folder | None = None,
    progress: Progress = lambda done, total: None,
    began_s: float | None = None,
) -> Review:
    """Check the claim in a file that `publish` wrote, within so many `minutes`, and write a page to `output`.

    `seal` is the digest that the paper names, `key` the author's public key, and `plan` the digest that they made
    public before the runs. The author's code runs only if `run_code` allows it, as for `audit`. The minutes count
    from `began_s`, a reading of `time.monotonic`, or else from now.
    """
    if not 0 < minutes < math.inf:
        raise BadInput(f"minutes: expected a time above 0, found {minutes}")
    if output is not None and not Path(output).parent.is_dir():
        raise BadInput(f"cannot write {output}: there is no folder {Path(output).parent}")
    if output is not None and (Path(output).is_dir() or zipfile.is_zipfile(output)):
        raise BadInput(f"cannot write the page to {output}, which is a folder or a zip file")
    deadline_s = (began_s or time.monotonic()) + 60 * minutes - _KEPT_BACK_S
    data = [data] if isinstance(data, str | Path) else list(data)  # type: ignore[arg-type]
    reviewer = Reviewer(run_code, data, sandbox=sandbox, limits=limits, log=log, deadline_s=deadline_s)
    with ExitStack() as stack:
        folder = Path(file)
        try:
            if folder.is_file():  # Afresh, so that nothing in a cache stands for it.
                folder = stack.enter_context(temporary_folder()) / folder.name
                archive.unpack(Path(file), folder)
            ledger = Ledger(folder)
            claim, own = _claim_in(ledger), sha256(seal_bytes(ledger))
            _refuse_mix_ups(
                Path(file), ledger, {"seal": own, "plan": claim.plan}, {"seal": seal, "plan": plan}
            )
            opening = _file_row(ledger, own, seal, key)
            session = stack.enter_context(Session(ledger))
            case = case_of(session, claim)
            case.remarks[:0] = _public_plan(case, plan)
            case.remarks += _omissions(folder, learners) if case.is_of_orders else ()
        except CorruptLedger as error:
            cause = str(error).replace(str(folder), str(file))
            refusal = row(
                "claim", "refuted", f"The file cannot be trusted, so its claim was not reviewed: {cause}"
            )
            return Review("unknown", "refuted", refusal.detail, [row("file", "fail", cause), refusal])
        replayed = _replay(case, ledger, reviewer, partial(_audit_study, folder, data, learners), progress)
        found = [
            *checked_rows(case),
            overlap_row(case, replayed),
            replay_row(case, replayed, partial(_stands_if_lost, session, case)),
        ]
        rows = [opening, *sorted(found, key=lambda each: list(QUESTIONS).index(each.check))]
        last = verdict_row(case, rows, replayed)
        result = Review(one_line(f"{case.claim}."), last.status, last.detail, [*rows, last])  # type: ignore[arg-type]
        if output is not None:
            _write_page(Path(output), session, case, result)
    return result


def _refuse_mix_ups(
    file: Path, ledger: Ledger, own: dict[str, str | None], given: dict[str, str | None]
) -> None:
    """A reviewer who gives the wrong one of the hashes at hand, or mistypes one, has shown nothing about the author."""
    for option, text in given.items():
        if text is None or (digest := text.strip().lower()) == own[option]:
            continue
        sources = ledger.table("export", ["source_seal"])["source_seal"].to_pylist()
        others = dict.fromkeys(
            sources, "according to the file, the seal of the ledger that it was published from"
        )
        others |= {own["seal"]: "the file's seal", own["plan"]: "the hash of the plan"}
        if file.is_file():
            with file.open("rb") as content:
                others[hashlib.file_digest(content, "sha256").hexdigest()] = "the SHA-256 of the zip file"
        if digest in others:
            command = "publish" if option == "seal" else "register"
            raise BadInput(
                f"--{option}: that is {others[digest]}. Give the hash that `{command}` printed for the author"
            )
        if difflib.get_close_matches(digest, [own[option] or ""], cutoff=_ALIKE):
            raise BadInput(
                f"--{option}: check what you copied. It is nearly this file's, which is {own[option]}"
            )


def _file_row(ledger: Ledger, own: str, seal: str | None, key: Folder | None) -> Row:
    found = verify(ledger, seal=seal, key=key)
    if found.commits_after_seal or (found.seal is None and own not in stored_seals(ledger)):
        raise CorruptLedger(f"{ledger.folder}: holds events that its seal does not cover")
    signed = f", signed by {found.signed_by}" if found.signed_by else ""
    if found.seal is None:
        return row(
            "file",
            "notice",
            f"The file is intact, and its seal is {own}. Give --seal to check that it is the one that the "
            "paper names.",
        )
    return row("file", "pass", f"The file is intact, and has the seal {own}{signed}.")


def _public_plan(case: Case, plan: str | None) -> Iterator[Remark]:
    """An author who rewrites the whole ledger can give it another plan, but cannot change what they made public."""
    if plan is not None and plan.strip().lower() != case.plan:
        cause = (
            f"the plan that was made public is {plan[:64]}, according to --plan, but this claim's is "
            f"{case.plan or 'none'}"
        )
        yield Remark("registration", True, cause)
    elif plan is None and case.plan:
        on_trust = "if the author posted the plan's hash before the runs, give it to --plan"
        caveat = "only its author's clock says that it was fixed before the runs"
        yield Remark("registration", False, on_trust, caveat)


def _claim_in(ledger: Ledger) -> Publication:
    claims = [event for _, _, event in events_of(ledger, Publication)]
    if not claims:
        raise BadInput(f"{ledger.folder.name} states no claim. `trainledger publish` writes a file that does")
    if len(set(claims)) > 1:
        raise CorruptLedger(f"{ledger.folder}: states {len(claims):,} claims, and a published file has one")
    return claims[0]


def _replay(
    case: Case, ledger: Ledger, reviewer: Reviewer, audit_study: partial[list[Finding]], progress: Progress
) -> Replayed:
    if case.is_of_orders:
        return replay_order_study(case, audit_study, reviewer.deadline_s, progress)
    return (
        Replayed() if case.judgement is None else Replays(case, Catalogue(ledger), reviewer, progress).run()
    )


def _omissions(folder: Path, learners: Sequence[str]) -> Iterator[Remark]:
    """The checks of an order study go by its list of runs, so that list must be held to the plan."""
    from trainledger.replay.leaves.studies.records.inputs import ReplayInputs

    with ReplayInputs(folder, learners=learners) as inputs:
        for each in inputs.expectations.omissions(learners):
            yield Remark("runs", True, f"{each.detail}, for {each.run_id}")


def _audit_study(
    folder: Path, data: Sequence[Folder], learners: Sequence[str], runs: list[str]
) -> list[Finding]:
    from trainledger.replay.leaves.studies.audits.runs import audit

    files = [
        each
        for place in map(Path, data)
        for each in (sorted(place.iterdir()) if place.is_dir() else []) + [place]
    ]
    with warnings.catch_warnings(action="ignore"):
        return audit(folder, runs=runs, data=files, learners=learners)


def _stands_if_lost(session: Session, case: Case, failures: set[str]) -> bool:
    """Judge the claim against each rival, with the two sides' runs exchanged for each seed of these failures."""
    judgement = case.judgement
    assert judgement is not None
    asked = {
        name: getattr(judgement, name) for name in ("better", "metric", "lower", "at", "budget", "margin")
    }
    for rival in {each.side for each in judgement.runs if each.run_id in failures}:
        seeds = {each.seed for each in judgement.runs if each.run_id in failures and each.side == rival}
        other = {judgement.better: rival, rival: judgement.better}
        sides: dict[str, list[str]] = {side: [] for side in other}
        for each in (each for each in judgement.runs if each.side in other):
            sides[other[each.side] if each.seed in seeds else each.side].append(each.run_id)
        if judge_claim(session, sides, planned=case.plan is not None, **asked).verdict != "supported":
            return False
    return True


def _write_page(path: Path, session: Session, case: Case, result: Review) -> None:
    answers = [
        {"question": QUESTIONS[each.check], "status": each.status, "answer": each.detail}
        for each in result.rows[:-1]
    ]
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):
        checks = captioned_table(
            "The checks", f"The claim: {result.claim}", "-- trainledger review FILE --run-code", answers
        )
        page = page_of(
            session, [result.sentence, LIMITS], checks + case.figures(), f"Review: {result.verdict}"
        )
    path.write_text(page, encoding="utf-8", errors="backslashreplace")
