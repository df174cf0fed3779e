"""Putting a report together."""

import shlex
import warnings
from contextlib import suppress
from pathlib import Path

import jinja2
import matplotlib
import msgspec

from trainledger.ledger.messages.errors import BadInput
from trainledger.ledger.store.commits import sha256
from trainledger.ledger.store.reader import Folder
from trainledger.ledger.store.seals import seal_bytes, stored_seals
from trainledger.ledger.store.verify import verify
from trainledger.queries.engine.extensions import files_of_leaves, module_at
from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.checks.contract import deciding_statuses, run_checks
from trainledger.queries.leaves.studies.inference.analysis import SHARED_VIEWS, AnalysisResult, analysis_of
from trainledger.queries.leaves.studies.inference.design import StageDesign, stage_designs
from trainledger.queries.leaves.studies.report import forests, order_figures
from trainledger.queries.leaves.studies.report.conclusion import conclusion
from trainledger.queries.leaves.studies.report.figures import CaptionedFigure, captioned_table, listed, sql_of
from trainledger.queries.leaves.studies.report.job_comparison import job_comparison
from trainledger.queries.leaves.studies.report.job_figures import job_figures
from trainledger.queries.leaves.studies.report.methods import Methods
from trainledger.queries.leaves.studies.scripts.checks import CHECKS as SCRIPT_CHECKS
from trainledger.queries.leaves.studies.scripts.figures import claim_figures
from trainledger.queries.leaves.studies.scripts.study import script_studies
from trainledger.queries.leaves.studies.scripts.tables import finding_lines
from trainledger.queries.presentation.drawing import STYLE

_AUDITS = {"planned": "--sample 20 --seed $RANDOM", "job": "--run RUN_ID --run-code"}
_TABLES = {
    "parity": (
        "Budget parity",
        "The most that one run was given and did. Examples, updates and evaluator calls must not vary with order.",
    ),
    "transplants": (
        "Transplants",
        "The mean final score after each transplant, against the recipient's and the donor's.",
    ),
    "unfinished": ("Failed and unfinished runs", "They stay in the ledger, and enter no estimate."),
}


def report(ledger: Folder, output: Folder, *, figures: Folder | None = None) -> None:
    """Write one self-contained HTML page, and with `figures` each figure as an SVG file there. It only reads the ledger."""
    if not Path(output).parent.is_dir():
        raise BadInput(f"cannot write {output}: there is no folder {Path(output).parent}")
    verify(ledger, blobs=False)
    with Session(ledger, keep=SHARED_VIEWS) as session:
        sentences, shown = contents(session)
        page = page_of(session, sentences, shown)
    Path(output).write_text(page, encoding="utf-8", errors="backslashreplace")
    if figures is not None:
        Path(figures).mkdir(parents=True, exist_ok=True)
        for figure in shown:
            for number, svg in enumerate(figure.svgs, 1):
                Path(figures, f"{figure.slug}-{number}.svg").write_text(svg, encoding="utf-8")


def contents(session: Session, jobs: bool = True) -> tuple[list[str], list[CaptionedFigure]]:
    """Return the conclusion and the figures. The dashboard has better views of `jobs`, and leaves those out."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The reader's browser draws the text.
        checks, claims = run_checks(session), script_studies(session)
        of_claims = {each.name for each in SCRIPT_CHECKS}
        failed = [each.check for each in checks if each.status == "fail" and each.check not in of_claims]
        designs = stage_designs(session)
        analysis = _analysis(
            session, designs, deciding_statuses(each for each in checks if each.check not in of_claims)
        )
        methods = Methods(session)
        # A claim's report makes no second comparison, which would pool the screen with the confirmation.
        has_jobs = (
            jobs and not claims and bool(session.rows("from runs where role in ('job', 'imported') limit 1"))
        )
        job_sentences, compared = job_comparison(session) if has_jobs else ([], [])
        sections = [module_at(path).report_section(session) for path in files_of_leaves("report_section.py")]
        others = [sentence for own, _ in sections for sentence in own]
        sentences = conclusion(session, failed, analysis, methods, others + job_sentences)
        if claims:
            has_orders = any(each.plan for each in designs)
            lines = [line for each in claims for line in finding_lines(each)]
            sentences = [
                *(each.sentence for each in claims),
                *lines,
                *(sentences if has_orders else sentences[-1:]),
            ]
        figures = [figure for each in claims for figure in claim_figures(session, each, len(claims) == 1)]
        figures += methods.figures() + _order_figures(session, designs, analysis)
        figures += compared + (job_figures(session) if has_jobs else [])
        figures += [figure for _, own in sections for figure in own]
        for name, (title, caption) in _TABLES.items():
            figures += captioned_table(title, caption, sql_of(name), session.rows(sql_of(name)))
        if any(each.status != "not_applicable" for each in checks):
            caption = "A check that had nothing to examine is not applicable, never a pass."
            sql = (
                "-- `trainledger check` also regenerates the shams and reads the seals, and checks a study of scripts.\n"
                + "\nunion all ".join(
                    f"select '{each.check}', count(*) as examined, count(detail) as offending from {each.check}_findings"
                    for each in checks
                    if each.check not in of_claims
                )
            )
            figures += captioned_table(
                "Contract checks", caption, sql, list(map(msgspec.structs.asdict, checks))
            )
        caption, sql = (
            "The claim under test survives only if all are passed.",
            "-- After: trainledger analyze LEDGER\nfrom kill_verdicts",
        )
        figures += captioned_table(
            "Kill rules", caption, sql, list(map(msgspec.structs.asdict, analysis.verdicts))
        )
        figures += _predictions(analysis)
    return sentences, figures


def _predictions(analysis: AnalysisResult) -> list[CaptionedFigure]:
    after = "-- After: trainledger analyze LEDGER\nfrom "
    verdicts, estimates = (
        list(map(msgspec.structs.asdict, each))
        for each in (analysis.predictions, analysis.prediction_estimates)
    )
    registered = "They were registered with the plan. Each is undecided unless its intervals settle it."
    intervals = (
        "The quantities that the predictions are about, with their simultaneous intervals and margins δ."
    )
    return [
        *captioned_table("The seven predictions", registered, f"{after}predictions_tested", verdicts),
        *captioned_table("The predictions' estimates", intervals, f"{after}prediction_estimates", estimates),
    ]


def _analysis(session: Session, designs: list[StageDesign], statuses: dict[str, str]) -> AnalysisResult:
    """The registered family if there is one, and otherwise all pairs of orders on the mean final score."""
    registered = session.rows("from endpoint_rules where delta is not null limit 1")
    with suppress(BadInput):  # Nothing to compare, or too much to draw.
        return analysis_of(session, designs, statuses, None if registered else "mean_final")
    return AnalysisResult("", [], [], [])


def _order_figures(
    session: Session, designs: list[StageDesign], analysis: AnalysisResult
) -> list[CaptionedFigure]:
    if not session.rows('from compared_runs where len("order") > 1 limit 1'):
        return []
    return [
        *order_figures.scores_by_order(session),
        *order_figures.positions(session),
        *order_figures.positions_and_capacity(session),
        *forests.intervals(designs, analysis.contrasts),
        *order_figures.cuts(session),
        *order_figures.costs(session),
    ]


def page_of(session: Session, sentences: list[str], figures: list[CaptionedFigure], title: str = "") -> str:
    ledger = session.ledger
    seal, name = sha256(seal_bytes(ledger)), ledger.folder.resolve().name
    studies = [
        row["study"]
        for row in session.rows("select distinct study from runs where study is not null order by 1 limit 5")
    ]
    roles = {row["role"] for row in session.rows("select distinct role from runs")}
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    page: jinja2.Template = jinja2.Template(template, autoescape=True, trim_blocks=True)
    return page.render(
        title=title or listed(studies) or name,
        sentences=sentences,
        seal=seal,
        sealed=seal in stored_seals(ledger),
        folder=shlex.quote(name),
        audit=next((arguments for role, arguments in _AUDITS.items() if role in roles), None),
        figures=figures,
    )
