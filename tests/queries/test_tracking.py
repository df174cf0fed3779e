"""Params, summaries, curves, annotations and the list of runs."""

import json
import math

import pytest

import trainledger as tl
from tests import building
from tests.building import SECOND_NS, Builder
from trainledger.ledger.events.annotations import Annotation
from trainledger.ledger.events.energy import Energy, Meter
from trainledger.ledger.events.work import Scalars
from trainledger.queries.engine.session import Session


def tuples(ledger, sql):
    return [tuple(row.values()) for row in building.rows(ledger, sql)]


def loss(step, value):
    return Scalars(step, ("loss",), (value,))


def work(step, examples=10):
    return [
        tl.Exposure(step=step, examples=examples, tokens=7 * examples),
        tl.Forward(step=step, examples=examples, flops=10**24),
        tl.Backward(step=step, examples=examples, flops=2 * 10**24 + 1),
        tl.Update(step=step),
    ]


def test_params_are_flat_and_a_changed_config_shows(tmp_path):
    first = {"lr": 0.1, "net": {"sizes": [1, 2], "act": "relu", "more": {}}, "wd": None, "cap": math.inf}
    for config in (first, None, {"lr": 0.01, "net": {"act": "relu"}, "extra": True}):
        tl.start_run(tmp_path, run_id="job", config=config).close()
    tl.start_run(tmp_path, run_id="odd", config="just text").close()
    assert tuples(
        tmp_path, "select key, text, number, changed, last_text from params order by run_id, key"
    ) == [
        ("cap", "Infinity", math.inf, False, "Infinity"),
        ("extra", "true", None, False, "true"),
        ("lr", "0.1", 0.1, True, "0.01"),
        ("net.act", "relu", None, False, "relu"),
        ("net.more", "{}", None, False, "{}"),
        ("net.sizes", "[1,2]", None, False, "[1,2]"),
        ("wd", None, None, False, None),
        ("config", "just text", None, False, "just text"),
    ]
    sql = "select config ->> 'lr', last_config ->> 'lr', config_changed from runs order by run_id"
    assert tuples(tmp_path, sql) == [("0.1", "0.01", True), (None, None, False)]
    for columns in ([], ["lr"], ["l?"]):
        assert tl.list_runs(tmp_path, columns=columns)["changed"].to_pylist() == [["lr: 0.1 -> 0.01"], []]


def test_the_table_of_runs_leaves_out_columns_that_say_nothing(tmp_path, cli):
    def headings():
        return cli("list", tmp_path).out.splitlines()[0].split()

    for seed in (1, 2):
        tl.start_run(tmp_path, seed=seed, config={"seed": seed}).close()
    assert headings() == ["run_id", "status", "started", "seed"]
    tl.start_run(tmp_path, name="third", seed=3, config={"seed": 4}).close()
    assert headings() == ["run_id", "name", "status", "started", "seed", "config.seed"]


def test_the_keys_of_a_large_config_fit_in_little_memory(tmp_path):
    """With a copy of the config's text for each key, this would take 7 GB."""
    with Builder(tmp_path) as ledger:
        ledger.run("wide", config=json.dumps({"labels": {str(key): "label" for key in range(20_000)}}))
    with Session(tmp_path) as session:
        session.connection.execute("set threads = 1; set memory_limit = '150MB'; set temp_directory = ''")
        assert session.rows("select count(distinct key) as keys from params") == [{"keys": 20_000}]


def test_summaries_leave_out_lost_steps_and_keep_nan_from_the_extremes(tmp_path):
    with Builder(tmp_path) as ledger:
        ledger.run("job", [loss(0, 5), loss(1, 1), loss(2, -9)], status=None)
        later = [loss(2, 1), loss(3, 7), loss(4, math.nan), loss(5, None), tl.Evaluation(score=0.5)]
        ledger.run("job", later, resume_from=2, start_s=5)
        ledger.run("job", [loss(9, 100)], rank=1, world_size=2)
    by_loss, by_score = tuples(
        tmp_path,
        "select last, metric, last_step, least, least_step, greatest, greatest_step from summaries order by metric",
    )
    assert math.isnan(by_loss[0]) and by_loss[1:] == ("loss", 4, 1, 1, 7, 3)
    assert by_score == (0.5, "test/accuracy", None, 0.5, None, 0.5, None)
    last_values = tuples(tmp_path, "select last::varchar, metric from last_values order by metric")
    assert last_values == [("nan", "loss"), ("0.5", "test/accuracy")]


def test_tokens_flops_and_curves_of_a_resumed_metered_job(tmp_path):
    with Builder(tmp_path) as ledger:
        # One event a second. The first loss is logged before the work of its step, and step 2 is done twice.
        first = [loss(0, 9), *work(0), *work(1), loss(1, 8), *work(2), loss(2, 0)]
        ledger.run("job", first, status="failed", start_s=100, end_s=116)
        ledger.run(
            "job", [*work(2), loss(2, 7), tl.Evaluation(score=1)], resume_from=2, start_s=200, end_s=207
        )
        ledger.run("bare", [loss(0, 1)], start_s=400, end_s=402)
        watts = Energy(meter="wall", start_ns=0, end_ns=300 * SECOND_NS, energy_uj=300 * 50 * 10**6)
        ledger.events([Meter(meter="wall", grade="calibrated", boundary="host", calibration="today"), watts])
    step = 3 * 10**24 + 1
    with Session(tmp_path) as session:
        for view, steps in {"budget": 4, "budget_lineage": 3, "budget_own": 3}.items():
            assert session.rows(f"select n_tokens, flops from {view} order by run_id") == [
                {"n_tokens": None, "flops": None},
                {"n_tokens": 70 * steps, "flops": step * steps},
            ]
        sql = "select step, value, examples, tokens, flops, updates, seconds, joules from curves order by time_ns"
        assert [tuple(row.values()) for row in session.rows(sql)] == [
            (0, 9, 0, 0, 0, 0, 1, 50),
            (1, 8, 20, 140, 2 * step, 2, 10, 500),
            (2, 7, 30, 210, 3 * step, 3, 15, 750),
            (2, 1, 30, 210, 3 * step, 3, 16, 800),
            (0, 1, None, None, None, None, 1, None),
        ]
        assert len(session.rows("from curves_of(['loss'], ['job'])")) == 3


def test_curves_add_up_ranks_and_place_work_with_no_step_by_its_order(tmp_path):
    with Builder(tmp_path) as ledger:
        for rank in range(2):
            ledger.run("ranks", [*work(0), loss(0, rank), *work(1), loss(1, rank)], rank=rank, world_size=2)
        ledger.run("stepless", [loss(0, 3), *work(None), *work(None), loss(1, 2), *work(None)], end_s=0)
    assert tuples(tmp_path, "select run_id, value, examples, updates from curves order by run_id, step") == [
        ("ranks", 0, 20, 1),
        ("ranks", 0, 40, 2),
        ("stepless", 3, 0, 0),
        ("stepless", 2, 20, 2),
    ]


@pytest.fixture
def sweep(tmp_path):
    for number, (lr, last) in enumerate([(0.1, 0.5), (0.01, math.nan), (1e-3, 0.2)]):
        config = {"lr": lr, "epochs": 3, "name": f"n{number}"}
        with tl.start_run(tmp_path, run_id=f"run{number}", name=f"try {number}", config=config) as run:
            run.log({"val": {"loss": last}})
    return tmp_path


def test_list_filters_and_sorts_by_config_and_metrics(sweep, cli):
    def listed(*options):
        return cli("list", sweep, "--format", "json", *options).rows

    assert list(listed()[0]) == ["run_id", "name", "status", "started", "lr", "config.name", "val/loss"]
    assert [row["lr"] for row in listed("--sort", "-val/loss")] == [0.1, 0.001, 0.01]
    assert [row["run_id"] for row in listed("--where", 'lr < 0.05 and "val/loss" < 1 and epochs = 3')] == [
        "run2"
    ]
    assert list(listed("--column", "e*s", "--column", "val/*", "--limit", 1)[0])[-2:] == [
        "epochs",
        "val/loss",
    ]
    assert listed("--where", "false") == []
    for option, value in [("--where", "val/loss < 1"), ("--sort", "val/los"), ("--column", "val/los")]:
        refused = cli("list", sweep, option, value)
        assert refused.status == 2 and "val/loss" in refused.err


def test_annotations_are_events_that_can_be_undone_and_are_no_attempt(sweep, cli):
    untouched = "select attempt, status, end_ns from attempts order by attempt"
    before = tuples(sweep, untouched)
    given = [
        "--name",
        "<b>",
        "--tag",
        "paper",
        "--tag",
        "data=v1",
        "--note",
        "=1+1",
        "--hide",
        "--format",
        "json",
    ]
    assert cli("annotate", sweep, "try 1", *given).rows == [
        {"run_id": "run1", "name": "<b>", "tags": ["data=v1", "paper"], "note": "=1+1", "hidden": True}
    ]
    listed = cli("list", sweep, "--format", "json")
    assert len(listed.rows) == 2 and "1 hidden run" in listed.err
    assert tl.list_runs(sweep, where="'paper' in tags", hidden=True)["name"].to_pylist() == ["<b>"]
    undone = ["--unname", "--untag", "paper", "--tag", "data=v2", "--unnote", "--unhide", "--format", "json"]
    assert cli("annotate", sweep, "run1", *undone).rows == [
        {"run_id": "run1", "name": "try 1", "tags": ["data=v2"], "note": None, "hidden": False}
    ]
    assert tuples(sweep, untouched) == before
    assert "3 runs have an id" in cli("annotate", sweep, "run", "--hide").err
    assert "no tag 'papr'" in cli("annotate", sweep, "run1", "--untag", "papr").err
    tl.verify(sweep)


def test_the_later_annotation_holds_whatever_the_clocks_say(sweep):
    with Builder(sweep) as ledger:
        ledger.events([Annotation(label="note", value="from a fast clock")], "run0", start_s=4e9)
    assert tl.annotate(sweep, "run0", note="later").note == "later"


@pytest.mark.leaf
def test_hiding_a_planned_run_changes_no_estimand_check_or_audit(tmp_path):
    from tests import studies

    ledger = studies.run(tmp_path, studies.tables(seeds=range(1)))
    [(run_id,)] = tuples(ledger, "select min(run_id) from runs")
    means = "from order_means order by all"
    before = tuples(ledger, means)
    with pytest.warns(UserWarning, match="still counts in the study's results"):
        tl.annotate(ledger, run_id, hide=True, name="outlier")
    assert before and tuples(ledger, means) == before
    assert not [each for each in tl.check(ledger) if each.status == "fail"]
    with pytest.warns(UserWarning, match="no replay confirms .* annotation"):
        assert {finding.verdict for finding in tl.audit(ledger, runs=[run_id])} == {"exact"}


def test_a_rank_that_runs_ahead_or_behind_changes_no_cost(tmp_path):
    with Builder(tmp_path) as ledger:
        for run_id, start_s in (("ahead", 0), ("behind", 100)):
            logged = [loss(7, 3), *work(0), loss(7, 2), *work(1), loss(8, 1)]
            ledger.run(run_id, logged, rank=0, world_size=2, start_s=50)
            ledger.run(run_id, [*work(0, 1), *work(1, 1)], rank=1, world_size=2, start_s=start_s)
    costs = tuples(tmp_path, "select value, examples, updates from curves order by run_id, seq")
    assert costs == [(3, 0, 0), (2, 11, 1), (1, 22, 2)] * 2
