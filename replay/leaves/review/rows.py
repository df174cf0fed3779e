"""The questions of a review, each answered in a row, and the one verdict that follows from the answers."""

from collections.abc import Callable, Iterator
from typing import Literal, get_args

import msgspec

from trainledger.queries.comparison.curves import count_of
from trainledger.queries.leaves.studies.scripts.judging import Judgement, Outcome
from trainledger.replay.findings import Finding, one_line
from trainledger.replay.judge.wording import listed
from trainledger.replay.leaves.recipes.attempts import GIVE_A_COMMAND
from trainledger.replay.leaves.review.cases import Case, Topic
from trainledger.replay.leaves.review.replays import Replayed

Status = Literal["pass", "notice", "fail", "unchecked"]

QUESTIONS = {
    "file": "Is the file intact, and the one that the paper names?",
    "registration": "Was the claim fixed before the runs?",
    "runs": "Are all runs there?",
    "equal_terms": "Did the methods get the same data, code, budget and tuning?",
    "selection": "Were settings chosen without the test metric?",
    "test_data": "Was the test data kept out of training?",
    "conclusion": "Does the conclusion follow from the logged values?",
    "replay": "Do the runs replay?",
}
LIMITS = (
    "No review can rule out studies that the author ran and threw away, or show that the timestamps are "
    "true, that the data is what the author says, or that the code does what the paper says. To read the "
    "code, use `trainledger checkout`."
)

_REMARKS_SHOWN = 3
_COSTS = {"flops": "FLOPs", "tokens": "tokens"}
_PASSES = "exact", "consistent"


class Row(msgspec.Struct, frozen=True):
    check: str
    status: Status | Outcome
    detail: str


def row(check: str, status: Status | Outcome, detail: str) -> Row:
    return Row(check, status, one_line(detail))


def sentence(clause: str) -> str:
    """A clause may begin with a name, whose letters must stay as they are."""
    begins_plainly = clause.startswith(
        (
            "the ",
            "that ",
            "its ",
            "this ",
            "run ",
            "none ",
            "only ",
            "planned ",
            "with ",
            "within ",
            "it ",
            "if ",
        )
    )
    return (clause[0].upper() + clause[1:] if begins_plainly else clause).removesuffix(".") + "."


def checked_rows(case: Case) -> Iterator[Row]:
    """The rows that need no replay."""
    for topic in get_args(Topic):
        own = sorted(
            (each for each in case.remarks if each.topic == topic), key=lambda each: not each.is_fault
        )
        said = [sentence(each.sentence) for each in own[:_REMARKS_SHOWN]]
        said += [f"There are {len(own) - _REMARKS_SHOWN:,} more like these."] * (len(own) > _REMARKS_SHOWN)
        if own and own[0].is_fault:
            yield row(topic, "fail", " ".join(said))
        elif topic == "conclusion":
            yield _conclusion(case, said)
        else:
            yield row(topic, "notice" if own else "pass", " ".join([case.passes[topic], *said]).strip())


def _conclusion(case: Case, said: list[str]) -> Row:
    if any(each.is_fault for each in case.remarks):
        return row("conclusion", "unchecked", "No conclusion can be drawn while another check fails.")
    status: Status = (
        "pass" if case.verdict == "supported" else "fail" if case.verdict == "refuted" else "notice"
    )
    return row("conclusion", status, " ".join([case.sentence, *_figures(case.judgement), *said]))


def _figures(judgement: Judgement | None) -> Iterator[str]:
    if judgement:
        means = (
            f"{side} {'failed' if mean is None else format(mean, '.4g')}"
            for side, mean in judgement.means.items()
        )
        yield f"The means are {', '.join(means)}."


def overlap_row(case: Case, replayed: Replayed) -> Row:
    if case.is_of_orders:
        return row(
            "test_data",
            "pass",
            "The plan splits each task's examples, and a replay checks every batch against that split.",
        )
    for run_id, overlap in sorted(replayed.overlaps.items(), key=lambda each: not each[1].is_throughout):
        return row("test_data", "fail" if overlap.is_throughout else "notice", f"In run {run_id}: {overlap}")
    if not replayed.n_examined_for_overlap:
        was_replayed = any(each.verdict in _PASSES for each in replayed.findings.values())
        return row(
            "test_data",
            "unchecked",
            f"This check needs a {'job that used `watch`' if was_replayed else 'replay'}.",
        )
    detail = f"In {replayed.n_examined_for_overlap:,} runs, no evaluated example is among those of the replayed steps."
    return row("test_data", "pass", f"{detail} Copies that were altered would not show.")


def replay_row(case: Case, replayed: Replayed, stands_if_lost: Callable[[set[str]], bool]) -> Row:
    """`stands_if_lost` says whether the claim would hold if its own side had lost where some of its rivals' runs failed."""
    findings, unrepeated = replayed.findings, _unrepeated(case, replayed)
    for each in findings.values():
        if each.verdict == "mismatch":
            return row("replay", "fail", f"Run {each.run_id} does not replay as recorded. {_cause(each)}")
    if len(findings) > 1 and {each.verdict for each in findings.values()} == {"not_replayable"}:
        return row(
            "replay", "unchecked", f"No run could be replayed. {_cause(next(iter(findings.values())))}"
        )
    for each in findings.values():
        if each.verdict not in _PASSES and each.run_id not in unrepeated:
            how = "could not be replayed" if each.verdict == "not_replayable" else "was not confirmed"
            return row("replay", "unchecked", f"Run {each.run_id} {how}. {_cause(each)}")
    passed = [each for each in findings.values() if each.verdict in _PASSES]
    if case.judgement is None:
        share = f"{len(passed):,} of {len(case.run_ids):,} runs were drawn at random and replayed"
        return (
            row("replay", "pass", f"{share}, and all are exact.")
            if passed
            else row("replay", "unchecked", "No run was replayed.")
        )
    n_confirmed = sum(each.run_id in replayed.confirmed for each in case.judgement.runs)
    share = (
        f"{n_confirmed:,} of the {replayed.n_scores:,} scores behind the conclusion were confirmed, and "
        f"{replayed.n_replayed_steps:,} of their runs' {replayed.n_steps:,} steps ({_share(replayed)}) were "
        "replayed"
    )
    if case.screened:
        n_screened = sum(each.run_id in findings for each in case.screened)
        share += f", as were the scores of {n_screened:,} of the {len(case.screened):,} tuning runs"
    doubt = _doubt(case, case.judgement, replayed, passed, unrepeated)
    if not doubt and case.verdict == "supported":
        doubt = _doubt_of_rivals(case, case.judgement, replayed, unrepeated, stands_if_lost)
    if doubt:
        return row("replay", "unchecked", f"{doubt} {share}.")
    how = "exact" if _is_exact(replayed) else "consistent"
    bits = "bit for bit" if how == "exact" else "within a tolerance, which a careful forger could pass"
    unconfirmed = f" No replay reproduced the failure of {count_of(len(unrepeated), 'run')}." * bool(
        unrepeated
    )
    if replayed.let_off:
        unconfirmed += (
            " These differed in the replay, but the claim does not use them: "
            f"{listed(sorted(replayed.let_off))}."
        )
    return row(
        "replay", "notice" if unconfirmed else "pass", f"The replay is {how}: {share}, {bits}.{unconfirmed}"
    )


def _is_exact(replayed: Replayed) -> bool:
    return all(each.verdict != "consistent" for each in replayed.findings.values())


def _share(replayed: Replayed) -> str:
    """It is rounded down, so that only all steps are 100%."""
    return f"{100 * replayed.n_replayed_steps // max(replayed.n_steps, 1)}%"


def _unrepeated(case: Case, replayed: Replayed) -> set[str]:
    """Return the failures that may have been the machine's, or made up."""
    repeated = {
        run_id
        for run_id, finding in replayed.findings.items()
        if finding.verdict in _PASSES and not _leaves_open(finding, "the reason for its end")
    }
    return case.failed - repeated | case.staged


def _leaves_open(finding: Finding, *names: str) -> bool:
    """An author's own names are in this list too. They can add to it, and take nothing from it."""
    return any(each.startswith(names) for each in finding.not_confirmed)


def _doubt(
    case: Case, judgement: Judgement, replayed: Replayed, passed: list[Finding], unrepeated: set[str]
) -> str | None:
    carrying = {each.run_id for each in judgement.runs}
    scores = [each for each in judgement.runs if each.attempt is not None and each.run_id not in unrepeated]
    if replayed.n_waiting or not passed or any(each.run_id not in replayed.findings for each in scores):
        return "The time ran out. Give more --minutes to finish."
    for each in scores:
        if each.run_id not in replayed.confirmed:
            return (
                f"No replay confirmed the {judgement.metric} of run {each.run_id}, which may differ each "
                "time that the script runs."
            )
    if judgement.at in ("seconds", "joules"):
        return f"The claim is at equal {judgement.at}, which no replay can confirm."
    for finding in (each for each in passed if each.run_id in carrying):
        if {_COSTS.get(judgement.at), "what each value had cost"} & set(finding.not_confirmed):
            return f"No replay confirmed the cost of run {finding.run_id}."
        if _leaves_open(finding, f"its {case.by} ", f"{case.by} = ", f"{case.by} in the config"):
            return (
                f"No replay confirmed the {case.by} of run {finding.run_id}, which says what group it is in."
            )
    return None


def _doubt_of_rivals(
    case: Case,
    judgement: Judgement,
    replayed: Replayed,
    unrepeated: set[str],
    stands_if_lost: Callable[[set[str]], bool],
) -> str | None:
    """To call a rival's best runs failures is as good as to drop one's own worst."""
    failures = {each.run_id for each in judgement.runs if each.side != judgement.better} & unrepeated
    if failures and not stands_if_lost(failures):
        return f"The claim rests on the failure of run {min(failures)}, which no replay reproduced."
    for each in (each for each in case.screened if each.side != judgement.better):
        is_unconfirmed = each.attempt is not None and each.run_id not in replayed.confirmed
        if each.run_id in unrepeated or (each.run_id in replayed.findings and is_unconfirmed):
            what = "failure" if each.run_id in unrepeated else case.select_by
            return (
                f"No replay reproduced the {what} of run {each.run_id}, whose settings may be the best of "
                f"{each.side}."
            )
    return None


def _cause(finding: Finding) -> str:
    """The line of a report that says why, without those on what passed."""
    lines = [each for each in (finding.detail or "").splitlines() if not each.startswith("Not confirmed")]
    own = (each.partition(f": {finding.verdict}. ")[2] for each in lines if f": {finding.verdict}. " in each)
    return next(own, lines[0] if lines else "").replace(f", or {GIVE_A_COMMAND}", "")


def verdict_row(case: Case, rows: list[Row], replayed: Replayed) -> Row:
    by_check = {each.check: each for each in rows}
    replay = by_check["replay"]
    if replay.status == "fail":
        return row(
            "claim", "refuted", f"The record is false, so it cannot support the claim. {replay.detail}"
        )
    if faults := [each for each in rows if each.status == "fail" and each.check != "conclusion"] or (
        [by_check["conclusion"]] if any(each.is_fault for each in case.remarks) else []
    ):
        detail = (
            f"The claim is not established, because the study was not a fair test of it. {faults[0].detail}"
        )
        return row("claim", "inconclusive", detail)
    if case.verdict != "supported":
        how = "contradict the claim" if case.verdict == "refuted" else "do not settle the claim"
        opening = f"No check found fault with the study, but its own runs {how}."
        return row("claim", case.verdict, f"{opening} {case.sentence}")
    if replay.status == "unchecked":
        return row(
            "claim",
            "inconclusive",
            f"The recorded numbers support the claim, but a replay has not confirmed them. {replay.detail}",
        )
    how = "bit for bit (exact)" if _is_exact(replayed) else "within a tolerance (consistent)"
    caveats = [
        *dict.fromkeys(each.caveat for each in case.remarks if each.caveat),
        *_unreplayed(case, replayed),
    ]
    if by_check["test_data"].status == "unchecked":
        caveats.append("nothing shows whether the test data was trained on")
    though = f", though {', and '.join(caveats)}" if caveats else ""
    verdict = f"is supported, by runs that replay {how}{though}"
    if case.is_of_orders:
        return row("claim", "supported", f"The study's conclusion {verdict}. {case.sentence}")
    return row("claim", "supported", f"The claim that {case.claim} {verdict}.")


def _unreplayed(case: Case, replayed: Replayed) -> Iterator[str]:
    """A lie may lie in any step that was not replayed, so the verdict itself says how many were."""
    if case.judgement is None:
        if len(replayed.findings) < len(case.run_ids):
            yield f"only {len(replayed.findings):,} of its {len(case.run_ids):,} runs were replayed"
        return
    if replayed.n_replayed_steps < replayed.n_steps:
        yield f"only {_share(replayed)} of their steps were replayed"
    if any(
        each.side != case.judgement.better and each.run_id not in replayed.findings for each in case.screened
    ):
        yield "not all of the baselines' tuning runs were replayed"
