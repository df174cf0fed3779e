"""Claims, tuning and directions, and the ways in which a comparison could be made to flatter."""

import json
import math
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import trainledger as tl
from tests.building import Builder, rows
from trainledger.ledger.events.work import Scalars
from trainledger.queries.comparison.direction import is_lower_better
from trainledger.queries.comparison.leads import export_cautions
from trainledger.queries.comparison.tuning import choose_settings
from trainledger.queries.engine.session import Session
from trainledger.queries.statistics.differences import estimate, seeds_to_show
from trainledger.queries.statistics.means import mean_over_seeds

NOISE = np.random.default_rng(1).normal(0, 0.01, (12, 10))
ENDINGS = {
    "nan": ([0.9, math.nan], "completed"),
    "inf": ([0.9, math.inf], "completed"),
    "minus_inf": ([0.9, -math.inf], "completed"),
    "broke_off": ([math.nan], "completed"),
    "crashed": ([0.9], "failed"),
    "killed": ([0.9], "terminated"),
    "silent": ([], "completed"),
    "hidden": ([0.9, 0.9], "completed"),
}


def job(ledger, method, seed, losses, *, status="completed", lr=0.1, test=None, run_id=None):
    events = []
    for step, loss in enumerate(losses):
        events += [tl.Exposure(step=step, examples=10), Scalars(step, ("val/loss",), (float(loss),))]
    if test is not None:
        events.append(Scalars(len(losses) - 1, ("test/loss",), (float(test),)))
    run_id = run_id or f"{method}-{lr}-{seed}"
    ledger.run(run_id, events, method=method, seed=seed, status=status, config=json.dumps({"lr": lr}))


def ids(method, seeds=5, lr=0.1):
    return [f"{method}-{lr}-{seed}" for seed in range(seeds)]


@pytest.fixture(scope="module")
def fragile(tmp_path_factory):
    """Each fragile side is better than `steady` on seven seeds, and ends in its own way on the other three."""
    folder = tmp_path_factory.mktemp("fragile")
    with Builder(folder) as ledger:
        for seed in range(10):
            job(ledger, "steady", seed, [1, 0.5 + NOISE[0, seed]])
            job(ledger, "doomed", seed, [1, math.nan])
            job(ledger, "unrelated", seed, [])
            job(ledger, "worse", seed, [1, 0.6 + NOISE[2, seed] if seed else math.nan])
            for name, (losses, status) in ENDINGS.items():
                good = [1, 0.1 + NOISE[1, seed]], "completed"
                own, ending = good if seed < 7 else (losses, status)
                job(ledger, name, seed, own, status=ending)
        job(ledger, "steady", 0, [], status="failed", run_id="typo")
    for seed in range(7, 10):
        tl.annotate(folder, f"hidden-0.1-{seed}", hide=True)
    return folder


def test_a_side_cannot_win_by_losing_its_bad_seeds(fragile):
    notices = []
    found = tl.compare(fragile, metric="val/loss", alpha=0.9, notify=notices.append)
    verdicts = {pair.a: pair.verdict for pair in found.pairs if pair.b == "steady"}
    assert verdicts == {
        **dict.fromkeys(["nan", "inf", "minus_inf", "broke_off", "crashed"], "undecided"),
        **dict.fromkeys(["killed", "silent", "hidden"], "incomplete"),
        "doomed": "b_better",
    }
    assert found.budget == 20 and "steady is better than worse" in found.verdicts
    assert "unrelated: left out, since no run of it has logged val/loss" in notices
    [steady] = [side for side in found.sides if side.side == "steady"]
    assert (steady.failed, steady.left_out) == (0, 1)  # The seed that crashed was run again.


@pytest.mark.leaf
def test_a_claim_counts_failed_hidden_and_missing_runs(fragile):
    from trainledger.queries.leaves.studies.scripts.judging import judge_claim

    def judged(side, seeds=10, **options):
        sides = {name: ids(name, seeds) for name in (side, "steady")}
        return judge_claim(session, sides, better=side, metric="val/loss", **options)

    with Session(fragile) as session:
        assert judged("nan", 7).verdict == "supported"
        assert [judged(side).verdict for side in ("nan", "silent", "hidden")] == ["inconclusive"] * 3
        assert judged("crashed").failed == ids("crashed", 10)[7:]
        doomed = judged("doomed", 5)
        assert doomed.verdict == "refuted" and "every run of doomed failed" in doomed.sentence
        assert "no end of 2 planned runs" in judged("worse", 11, planned=True).sentence


@pytest.mark.parametrize("first_seed", [0, 100])
def test_a_failure_never_helps_its_side(first_seed):
    draw = np.random.default_rng(first_seed)
    for _ in range(200):
        a, b = dict(enumerate(draw.normal(1, 1, 6))), dict(enumerate(draw.normal(0, 1, 6), first_seed))
        failed = estimate(a | {6: math.nan}, b | {first_seed + 6: 0.0})
        assert failed.difference < estimate(a | {6: 0.0}, b | {first_seed + 6: 0.0}).difference


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """By validation `a` is best at 0.1, though 1 would test better. `b` is best at 1, and diverges at 10."""
    folder = tmp_path_factory.mktemp("swept")
    levels = {("a", 0.1): (1, 1), ("a", 1): (2, 0), ("b", 0.1): (3, 3), ("b", 1): (2, 2), ("b", 10): (0, 0)}
    with Builder(folder) as ledger:
        for noise, ((method, lr), (val, test)) in zip(NOISE, levels.items(), strict=False):
            for seed in range(5):
                val = math.nan if lr == 10 and seed else val
                job(ledger, method, seed, [9, val + noise[seed]], lr=lr, test=test + noise[seed])
    return folder


@pytest.mark.leaf
def test_five_seeds_can_support_a_claim_and_each_value_names_its_event(swept):
    from trainledger.queries.leaves.studies.scripts.judging import judge_claim, seeds_for_claim

    sides = {"a": ids("a"), "b": ids("b", lr=1), "c": ids("b")}
    with Session(swept) as session:
        found = judge_claim(session, sides, better="a", metric="test/loss")
        others = [
            judge_claim(session, sides, better=better, metric="test/loss", **options).verdict
            for better, options in [
                ("b", {}),
                ("a", {"margin": 1.5}),
                ("a", {"lower": False}),
                ("a", {"budget": 10}),
            ]
        ]
        with pytest.raises(tl.BadInput, match="does not tell"):
            judge_claim(session, sides, better="a", metric="quality")
    assert (found.verdict, found.budget, others) == ("supported", 20, ["refuted"] * 3 + ["inconclusive"])
    assert found.sentence.startswith(
        "The claim that a has a lower test/loss than b and c at 20 examples is supp"
    )
    leads = 1 + NOISE[3, :5] - NOISE[0, :5]
    reach = stats.t.ppf(0.95, 4) * stats.sem(leads) * (1 + 1 / math.sqrt(5))
    assert (found.rivals[0].lead, found.rivals[0].low) == pytest.approx((leads.mean(), leads.mean() - reach))
    logged = rows(swept, "select run_id, attempt, seq, step, value from metrics where name = 'test/loss'")
    assert len(found.runs) == 15
    assert all({name: getattr(each, name) for name in logged[0]} in logged for each in found.runs)
    assert seeds_for_claim(found.rivals) == 5 < seeds_for_claim(found.rivals, lead=0.005)


def test_each_side_is_taken_at_the_setting_that_validation_chose(swept, cli):
    shown = cli("compare", swept, "--tune", "lr", "--select-by", "val/loss", "--metric", "test/loss")
    assert shown.out.splitlines()[:2] == [
        "At 20 examples, where lower test/loss is better, with each group at its best lr, chosen afterwards:",
        "  a is better than b.",
    ]
    assert [line.split() for line in shown.out.splitlines()[-2:]] == [
        ["a", "lr=0.1", "2", "10", "200"],
        ["b", "lr=1.0", "3", "15", "300"],
    ]
    assert "target" not in shown.out
    assert "give both" in cli("compare", swept, "--tune", "lr", "--metric", "test/loss").err
    with Session(swept) as session:
        settings = {str(lr): ids("b", lr=lr) for lr in (0.1, 1, 10)}
        search = choose_settings(session, {"b": settings}, select_by="val/loss", tested_on="test/loss")["b"]
    best = 2 + NOISE[3, :5].mean()
    assert [trial.spent for trial in search.trials] == [100, 200, 300]
    assert [trial.best for trial in search.trials] == pytest.approx([3 + NOISE[2, :5].mean(), best, best])


@pytest.mark.leaf
def test_an_export_that_left_runs_out_gives_no_verdict_nor_does_an_export_of_it(swept, tmp_path):
    from trainledger.queries.leaves.studies.scripts.judging import judge_claim

    tl.export(swept, tmp_path / "whole")
    tl.export(swept, tmp_path / "some", where="lr = 0.1")
    assert tl.export(tmp_path / "some", tmp_path / "again").left_out == 15
    for name, verdict in [("whole", "a_better"), ("some", "incomplete"), ("again", "incomplete")]:
        notices = []
        found = tl.compare(tmp_path / name, metric="val/loss", where="lr = 0.1", notify=notices.append)
        assert found.pairs[0].verdict == verdict
        assert ("export that left out 15 runs" in " ".join(notices)) == (name != "whole")
    with Session(tmp_path / "again") as session:
        assert "left out 15 runs" in export_cautions(session)[0]
        claim = {"sides": {"a": ids("a"), "b": ids("b")}, "better": "a", "metric": "val/loss"}
        assert judge_claim(session, **claim).verdict == "inconclusive"
        assert judge_claim(session, **claim, planned=True).verdict == "supported"


def test_a_direction_comes_from_whole_words():
    lower = (
        "val/loss Loss/train valLoss eval_wer top1_error val_loss_epoch test/cross_entropy valMSE bits_loss2"
    )
    higher = (
        "answer_accuracy val/acc1 bbox_mAP_s mIoU eval_rouge2 error_detection_f1 exact_match reward_per_loss"
    )
    unknown = "answer power interrupts confidence lossless score loss_scale accuracy_drop neg_log_likelihood"
    for names, direction in [(lower, True), (higher, False), (unknown, None)]:
        assert {name: is_lower_better(name) for name in names.split()} == dict.fromkeys(
            names.split(), direction
        )


def test_a_direction_that_is_given_wins_and_one_that_is_not_known_is_said(tmp_path, cli):
    with Builder(tmp_path) as ledger:
        for side in range(2):
            for seed in range(5):
                values = (side + NOISE[side, seed].item(),) * 2
                ledger.run(
                    f"{side}{seed}", [Scalars(0, ("loss", "answer"), values)], method="ab"[side], seed=seed
                )
    for options, opening in [
        (["loss"], "where lower loss is better:\n  a is"),
        (["loss", "--higher"], "where higher loss is better:\n  b is"),
        (["answer"], "if higher answer is better:\n  b is"),
    ]:
        shown = cli("compare", tmp_path, "--at", "steps", "--metric", *options)
        assert shown.out.startswith(f"At 0 steps, {opening}")
        assert ("does not tell" in shown.err) == (options == ["answer"])


def test_a_mean_interpolates_counts_each_seed_once_and_ends_where_one_does():
    def line(slope, end):
        return np.array([0.0, end]), np.array([0.0, slope * end])

    mean = mean_over_seeds([[line(0, 4), line(2, 5)], [line(3, 4)], [line(8, 2.5)]], np.arange(6.0))
    assert (list(mean.xs), list(mean.ys), mean.seeds, mean.runs) == ([0, 1, 2], [0, 4, 8], 3, 4)
    assert (mean.low[1], mean.high[1]) == pytest.approx(stats.ttest_1samp([1, 3, 8], 0).confidence_interval())


@pytest.fixture(scope="module")
def bench():
    return runpy.run_path(str(Path(__file__).parents[2] / "tools/bench/comparison_errors.py"))


@pytest.mark.leaf
def test_false_verdicts_are_rare_where_a_t_test_gives_many(bench):
    for design in ("claim, 1 rival", "compare --tune, 5 settings against 1"):
        ours, t_test = bench["simulate"](bench["DESIGNS"][design], "skewed", True, 5, False, 0.0, 1000)
        assert ours <= 0.07 < 0.1 < t_test


@pytest.mark.leaf
def test_the_seeds_said_to_be_needed_give_the_power(bench):
    seeds, claim = seeds_to_show(1, 1), bench["DESIGNS"]["claim, 1 rival"]
    enough, fewer = (
        bench["simulate"](claim, "normal", False, count, True, math.sqrt(2), 600)[0]
        for count in (seeds, seeds - 2)
    )
    assert fewer < 0.78 < enough


def test_reading_a_run_at_a_time_changes_nothing(swept, monkeypatch):
    def found():
        return tl.compare(swept, metric="val/loss", where="lr = 0.1 and seed < 2", notify=lambda _: None)

    at_once = found()
    monkeypatch.setattr("trainledger.queries.comparison.curves.EVENTS_PER_READ", 1)
    assert found() == at_once and at_once.sides[0].mean == pytest.approx(1 + NOISE[0, :2].mean())
