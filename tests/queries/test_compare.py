"""Comparing methods at equal cost."""

import math
from itertools import combinations

import numpy as np
import pytest
from scipy import stats

import trainledger as tl
from tests.building import Builder
from trainledger.ledger.events.work import Compute, Scalars

NOISE = np.random.default_rng(0).normal(0, 0.01, (8, 12))


def job(ledger, method, seed, value, *, batch=10, steps=8, every=1, run_id=None, **start):
    """`value` is the metric as a function of the examples seen."""
    events = []
    for step in range(steps):
        events += [tl.Exposure(step=step, examples=batch), tl.Update(step=step)]
        if (step + 1) % every == 0:
            events.append(Scalars(step, ("val/acc",), (value(batch * (step + 1)),)))
    ledger.run(run_id or f"{method}{seed}", events, method=method, seed=seed, **start)


def compared(folder, **options):
    notices = []
    return tl.compare(folder, metric="acc", notify=notices.append, **options), "\n".join(notices)


def test_paired_and_unpaired_figures_are_scipys(tmp_path):
    a, b, c = 0.9 + NOISE[0, :6], 0.8 + NOISE[1, :6], 0.8 + 3 * NOISE[2, :8]
    with Builder(tmp_path) as ledger:
        for method, values, first_seed in [("a", a, 0), ("b", b, 0), ("c", c, 100)]:
            for seed, last in enumerate(values.tolist(), first_seed):
                job(ledger, method, seed, lambda seen, last=last: last * seen / 80)
    found, notices = compared(tmp_path, target=0.55)
    for pair, (x, y) in zip(found.pairs, combinations((a, b, c), 2), strict=True):
        t = (stats.ttest_rel(x, y) if y is b else stats.ttest_ind(x, y, equal_var=False)).statistic
        difference = x.mean() - y.mean()
        se = difference / t * (1 + 1 / math.sqrt(6))
        assert pair.difference == pytest.approx(difference)
        assert (pair.low, pair.high) == pytest.approx(stats.t.interval(1 - 0.05 / 3, 5, difference, se))
        assert pair.p_adjusted == pytest.approx(min(1, 6 * stats.t.sf(abs(difference / se), 5)))
        assert pair.p_better == pytest.approx(stats.mannwhitneyu(x, y).statistic / (len(x) * len(y)))
    assert [(pair.budget, pair.paired, pair.verdict) for pair in found.pairs] == [
        (80, True, "a_better"),
        (80, False, "a_better"),
        (80, False, "undecided"),
    ]
    assert [side.cost_to_target for side in found.sides] == [50, 60, 60]
    assert "a comparison has 6 seeds. That is enough" in notices


def test_a_method_that_wins_only_by_spending_more_does_not_win(tmp_path):
    """All four lie on one curve. They differ in batch size, in length, and in how often they are scored."""
    kinds = {
        "plain": {},
        "big": {"batch": 40},
        "rare": {"every": 5, "steps": 10},
        "last": {"steps": 16, "every": 16},
    }
    with Builder(tmp_path) as ledger:
        for (method, options), noise in zip(kinds.items(), NOISE.tolist(), strict=False):
            for seed in range(6):
                job(ledger, method, seed, lambda seen, by=noise[seed]: math.log(seen) + by, **options)
    found, _ = compared(tmp_path, budget=80)
    assert {(pair.a, pair.b): pair.verdict for pair in found.pairs} == {
        ("big", "plain"): "undecided",
        ("big", "rare"): "unequal_cost",
        ("plain", "rare"): "unequal_cost",
        **dict.fromkeys([("big", "last"), ("last", "plain"), ("last", "rare")], "unequal_cost"),
    }
    assert [side.spent for side in found.sides] == [80, None, 80, 50]
    # By default the budget waits for the side that is scored only at its end.
    assert [side.spent for side in compared(tmp_path)[0].sides] == [160, 160, 80, 100]
    two = "method in ('big', 'plain')"
    assert compared(tmp_path, where=two, at="updates")[0].pairs[0].verdict == "a_better"
    assert compared(tmp_path, where=two, budget=320)[0].pairs[0].verdict == "unequal_cost"


def test_failed_hidden_and_tuned_runs_are_shown(tmp_path, cli):
    with Builder(tmp_path) as ledger:
        for seed in range(7):
            for method, level in [("<a>", 0.2), ("b", 0.5)]:
                value = level + NOISE[int(level * 10), seed].item()
                config = f'{{"lr": 0.1, "output_dir": "{seed}"}}'
                job(ledger, method, seed, lambda _, value=value: value, config=config)
        job(ledger, "<a>", 7, lambda _: 0.9, steps=2, status="failed", config='{"lr": 0.1}')
        job(ledger, "<a>", 8, lambda _: math.nan, config='{"lr": 0.1}')
        job(ledger, "<a>", 0, lambda _: 0.9, run_id="tuning", config='{"lr": 9}')
        job(ledger, "b", 7, lambda _: 0.9, steps=2, status="terminated", config='{"lr": 0.1}')
    tl.annotate(tmp_path, "b0", hide=True)
    found, notices = compared(tmp_path, lower=True, where="lr < 1", target=0.3)
    [pair], (a, b) = found.pairs, found.sides
    assert (pair.budget, pair.seeds, pair.p_better, pair.verdict) == (80, 6, 7 / 9, "undecided")
    assert (a.runs, a.failed, a.configurations, a.tried, a.reached, a.missed, a.cost_to_target) == (
        7,
        2,
        1,
        2,
        7,
        2,
        10,
    )
    assert (b.runs, b.hidden, b.left_out, b.tried, b.missed, b.cost_to_target) == (6, 1, 1, 1, 7, math.inf)
    assert "each counts as a loss" in notices and "(<a> 2, b 1)" in notices
    figure = tmp_path.parent / f"{tmp_path.name}.svg"
    shown = cli("compare", tmp_path, "--metric", "val/acc", "--by", "lr", "--figure", figure)
    assert shown.status == 0 and "0.1 and 9.0 have too few seeds" in shown.out
    assert "9.0 (n = 1)" in figure.read_text()
    for options, message in [
        (["--at", "tokens"], "--at examples, updates, seconds, steps"),
        (["--budget", 81], "the furthest got to 80"),
        (["--by", "methd"], "did you mean 'method'"),
        (["--where", "method = 'b'"], "found only 'b'"),
    ]:
        refused = cli("compare", tmp_path, "--metric", "acc", *options)
        assert refused.status == 2 and message in refused.err


def test_repeats_of_a_seed_and_seeds_that_change_nothing_are_no_evidence(tmp_path):
    with Builder(tmp_path) as ledger:
        for number in range(8):
            job(ledger, "a", number, lambda _: 0.9)
            job(ledger, "b", number, lambda _: 0.1)
            job(ledger, "c", None, lambda _, by=number: by / 100, run_id=f"c{number}", config='{"seed": 1}')
    verdicts = [pair.verdict for pair in compared(tmp_path)[0].pairs]
    assert verdicts == ["no_variance", "too_few_seeds", "too_few_seeds"]


def test_a_search_is_charged_from_the_start(tmp_path):
    with Builder(tmp_path) as ledger:
        ledger.run("search", role="search")
        ledger.run("pilot", [tl.Exposure(examples=30)], role="pilot", parent_id="search")
        job(ledger, "plain", 0, float, role="planned")
        job(ledger, "searched", 0, float, role="planned", search_id="search")
    assert [(side.spent, side.mean) for side in compared(tmp_path)[0].sides] == [(80, 80), (80, 50)]


def test_a_baseline_of_none_is_a_side_and_the_seed_is_the_one_that_varies(tmp_path):
    with Builder(tmp_path) as ledger:
        for side, decay in enumerate(["null", '"None"', '"5"', '"10"']):
            for seed in range(5):
                config = f'{{"decay": {decay}, "data": {{"seed": 7}}, "train": {{"seed": {seed}}}}}'
                steps = 8 if side or seed else 1
                job(ledger, "m", None, math.log, steps=steps, run_id=f"r{side}{seed}", config=config)
    found, notices = compared(tmp_path, by="decay")
    assert [(side.side, side.seeds, side.runs) for side in found.sides] == [
        ("5", 5, 5),
        ("10", 5, 5),
        ("null", 5, 10),
    ]
    assert "set by r00, which got to 10 examples, where half the runs in its group got to 80" in notices
    assert tl.list_runs(tmp_path, where="decay > 7")["decay"].unique().to_pylist() == [10]
    with pytest.raises(tl.BadInput, match="expected one condition"):
        tl.list_runs(tmp_path, where="true); select (1")


def test_a_job_that_went_on_from_another_step_than_it_said_is_left_out(tmp_path):
    """All lie on one curve. `twice` began again without saying so, and `never` said so but went on."""
    second_attempts = {"resumed": (3, 3), "restarted": (0, 0), "twice": (None, 0), "never": (0, 5)}
    with Builder(tmp_path) as ledger:
        for method, (said, first) in second_attempts.items():
            job(ledger, method, 0, math.log, steps=5, status="terminated")
            events = [
                event
                for step in range(first, 8)
                for event in (tl.Exposure(step=step, examples=10), Scalars(step, ("val/acc",), (step,)))
            ]
            ledger.run(f"{method}0", events, method=method, seed=0, resume_from=said)
    found, notices = compared(tmp_path)
    assert {side.side: (side.mean, side.spent, side.left_out) for side in found.sides} == {
        **dict.fromkeys(["resumed", "restarted"], (7, 80, 0)),
        **dict.fromkeys(["twice", "never"], (None, None, 1)),
    }
    assert "left out: 2 runs, such as never0, did not restart from the step given" in notices
    assert [side.mean for side in compared(tmp_path, at="steps")[0].sides] == [7] * 4


def test_the_operator_that_left_flops_unknown_is_named(tmp_path):
    for method in "ab":
        with tl.start_run(tmp_path, method=method) as run:
            run.emit(Compute(step=0, unknown=("mine::scan",)))
            run.emit(tl.Update(step=0))
            run.log({"loss": 1})
    with pytest.raises(tl.BadInput, match="the cost of 'mine::scan' is not known"):
        tl.compare(tmp_path, metric="loss", at="flops")
