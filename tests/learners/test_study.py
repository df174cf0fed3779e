"""Study files, plans and the runner."""

import math
import os
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

import trainledger as tl
from tests import building, studies
from tests.building import rows
from trainledger.learners.registry import method_class
from trainledger.learners.study import design, runner
from trainledger.learners.study.workers import WorkerLost, Workers
from trainledger.ledger.encoding.orders import order_text, parse_order
from trainledger.ledger.events.runs import RULES
from trainledger.ledger.leaves.studies.plan import CUTS, Later, Section, as_document

GOOD = 'name = "x"\n[families.f]\ngenerator = "digits"\n[stages.s]\nseeds = [0]\norders = ["a>b>c>d"]\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD + "[training]\nepoch = 2", "training: unknown key 'epoch'; did you mean 'epochs'?"),
        (GOOD + "seed = 1", "stages.s: unknown key 'seed'; did you mean 'seeds'?"),
        (GOOD + 'methods = ["sequental"]', "unknown method 'sequental'; did you mean 'sequential'?"),
        (GOOD + "[methods.replay]\nmemry = 1", "methods.replay: unknown key 'memry'"),
        (GOOD + "[methods.replay]\nlr = -1", "methods.replay.lr: Expected `float` > 0"),
        (
            GOOD + '[training]\noptimizer = "Adam"',
            "training.optimizer: unknown value 'Adam'; did you mean 'adam'?",
        ),
        (GOOD + "[stages.t]\nseeds = [0]", "stages share no seed"),
        (GOOD + 'cuts = "agee"', "unknown cut 'agee'"),
        (GOOD.replace("[0]", "[0, 0]"), "stages.s.seeds: 0 is listed 2 times"),
        (GOOD.replace("c>d", "c"), "leaves out the task 'd'"),
        (GOOD.replace("c>d", "c>e"), "unknown task 'e'"),
        (GOOD.replace('generator = "digits"', 'data = "none.npz"'), "none.npz: there is no such data file"),
        (GOOD.replace('generator = "digits"', 'data = "study.toml"'), "ends in .npz or .parquet"),
        (GOOD.replace('"digits"', '"digits"\ntasks = {a = [0], b = [11]}'), "has no class 11"),
        (GOOD.replace('name = "x"', ""), "missing the key `name`"),
        (GOOD + "[endpoints.mean_finel]\ndelta = 1", "did you mean 'mean_final'"),
        (GOOD + "[scoring]\nhorizon = 9", "has 4 blocks"),
        (GOOD + "= 3", "line 7"),
        ("a = " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_study_gets_one_message_and_leaves_no_ledger(cli, tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    outcome = cli("run", tmp_path / "study.toml", tmp_path / "ledger")
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert message in outcome.err
    assert not (tmp_path / "ledger").exists()


def own_data(folder, **changes):
    generator = np.random.default_rng(0)
    y = np.arange(240) % 6
    x = (
        generator.integers(0, 60, (240, 2, 3)) + 190 * (np.arange(6) == y[:, None]).reshape(-1, 2, 3)
    ).astype("u1")
    arrays = {"x_train": x[:180], "y_train": y[:180], "x_test": x[180:], "y_test": y[180:]}
    folder.mkdir(exist_ok=True)
    changed = {name: change(arrays) for name, change in changes.items()}
    np.savez(
        folder / "own.npz", **{name: array for name, array in (arrays | changed).items() if array is not None}
    )
    return studies.tables(
        orders="all", seeds=[0], families={"own": {"data": "own.npz"}}, training={"epochs": 60}
    )


def test_a_users_file_is_learned_however_its_arrays_were_saved(tmp_path):
    clean = studies.run(tmp_path / "clean", own_data(tmp_path / "clean"))
    assert rows(clean, "select min(post) as post, count(*) as n from task_outcomes") == [{"post": 1, "n": 18}]
    other = own_data(
        tmp_path / "other",
        x_test=lambda arrays: arrays["x_test"] / np.float32(255),
        X_train=lambda arrays: np.asfortranarray(arrays["x_train"] / np.float32(255)),
        x_train=lambda arrays: None,
        y_train=lambda arrays: arrays["y_train"][:, None].astype(float),
    )
    sql = "select run_id, digest from final_states order by all"
    assert rows(studies.run(tmp_path / "other", other), sql) == rows(clean, sql)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_test": lambda arrays: None}, "has no array y_test"),
        ({"y_train": lambda arrays: np.eye(6)[arrays["y_train"]]}, "one whole class number per example"),
        ({"y_train": lambda arrays: arrays["y_train"][1:]}, "expected numbers for 179 examples"),
        ({"x_test": lambda arrays: arrays["x_test"] * np.nan}, "x_test: example 0"),
        ({"x_test": lambda arrays: arrays["x_test"].astype(int)}, "only some of x_train, x_test are uint8"),
        ({"x_test": lambda arrays: arrays["x_test"][:, 0]}, "one shape of example"),
        ({"x_test": lambda arrays: arrays["x_test"].astype(object)}, "numeric arrays"),
    ],
)
def test_bad_data_is_refused_by_name(tmp_path, changes, message):
    with pytest.raises(tl.BadInput, match=message):
        studies.run(tmp_path, own_data(tmp_path, **changes))


@pytest.mark.parametrize("size", range(2, 8))
def test_balanced_orders_balance_positions_and_neighbours(size):
    orders = design.williams("abcdefg"[:size])
    copies = 1 + size % 2
    assert Counter(pair for order in orders for pair in enumerate(order)).most_common()[-1][1] == copies
    neighbours = Counter(pair for order in orders for pair in pairwise(order))
    assert (len(neighbours), set(neighbours.values())) == (size * (size - 1), {copies})


def test_designs():
    assert list(map(order_text, design.williams("abcd"))) == ["a>b>d>c", "b>c>a>d", "c>d>b>a", "d>a>c>b"]
    assert len(set(design.orders_of(23, "abcd", 0, ""))) == math.factorial(4) - 1
    assert len(set(design.cells_of("all", CUTS))) == 64
    assert design.cells_of(["lock + Age", "none"], CUTS) == ["age+lock", "none"]
    with pytest.raises(tl.BadInput, match="479,001,600 orders"):
        design.orders_of("all", "abcdefghijkl", 0, "")
    assert parse_order(order_text(["x>y", "z\\", "w"])) == ("x>y", "z\\", "w")


def test_running_again_adds_nothing_and_a_changed_plan_is_a_new_study(tmp_path):
    study = studies.write_study(tmp_path, studies.tables())
    first, second = (tl.run_study(study, tmp_path / "ledger") for _ in range(2))
    assert (first.resumed, second.resumed, second.completed, second.seal) == (0, 6, 6, first.seal)
    with pytest.warns(UserWarning, match="another plan named small") as warned:
        ledger = studies.run(tmp_path, studies.tables(training={"lr": 0.2}))
    assert {"study": str(warned[0].message).split()[-1]} in rows(ledger, "select study from studies")
    assert [row["n"] for row in rows(ledger, "select count(*) as n from runs group by study")] == [6, 6]
    assert tl.verify(ledger, seal=first.seal).commits_after_seal > 0


def test_budgets_are_those_worked_out_by_hand(tmp_path):
    ledger = studies.run(
        tmp_path, own_data(tmp_path) | {"training": {"epochs": 3, "hidden": [5], "batch": 20}}
    )
    budgets = rows(ledger, "select distinct n_data, n_accepted, n_updates, n_backward, energy_j from budget")
    examples = 3 * 3 * 48  # Tasks, epochs, and four fifths of 60 examples.
    assert [tuple(row.values()) for row in budgets] == [(examples, examples, 27, examples, None)]
    parameters = 6 * 5 + 5 + 5 * 2 + 2
    forward, backward = parameters + 20 * (6 + 5), parameters + 20 * (6 + 5 + 2)
    (step,) = rows(ledger, "select distinct read_bytes from traffic where step = 0 and purpose = 'train'")
    assert step["read_bytes"] == 4 * (forward + backward + 2 * parameters)


def test_diverged_runs_are_reported_and_the_study_goes_on(cli, tmp_path):
    document = studies.tables(["sequential", "replay"]) | {"methods": {"replay": {"lr": 1e9}}}
    outcome = cli("run", studies.write_study(tmp_path, document), tmp_path / "ledger")
    assert outcome.status == 0
    assert "6 runs of replay failed, such as: diverged in block 1" in outcome.err
    assert {finding.verdict for finding in tl.audit(tmp_path / "ledger")} == {"exact"}


def test_a_lost_workers_runs_are_tried_again_and_charged(tmp_path, monkeypatch):
    expected = rows(studies.run(tmp_path / "whole", studies.tables()), "from final_states order by all")
    monkeypatch.setattr("trainledger.ledger.leaves.studies.recorder.MAX_PENDING_EVENTS", 100)
    commit, commits = runner.StreamWriter.commit, iter(range(10**6))

    def dying(*arguments):
        if next(commits) == 5:
            raise KeyboardInterrupt
        commit(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runner.StreamWriter, "commit", dying)
        studies.run(tmp_path, studies.tables(), workers=1)
    ledger = studies.run(tmp_path, studies.tables())
    assert rows(ledger, "from final_states order by all") == expected
    charged, kept = (
        rows(ledger, f"select sum(n_updates) as n from {view}")[0]["n"]
        for view in ("budget", "budget_lineage")
    )
    assert charged > kept
    assert {finding.verdict for finding in tl.audit(ledger)} == {"exact"}


def die_or_report(shared, job):
    return os._exit(7) if job == "die" else (shared, os.environ.get("MKL_CBWR"))


def test_a_worker_has_its_own_profile_and_is_replaced_when_it_dies(real_workers, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # A worker does not look in the current folder for this module.
    monkeypatch.setattr(die_or_report, "__module__", "tests.learners.test_study")
    before = dict(os.environ)
    with Workers(1, "native") as pool:
        results = dict(pool.map(die_or_report, "shared", ["die", "report"]))
    assert isinstance(results["die"], WorkerLost)
    assert results["report"] == ("shared", None)
    assert dict(os.environ) == before


@pytest.mark.parametrize("method", ["sequential", "tests.learners.own:Plain"])
def test_a_plan_never_goes_on_under_another_version_of_its_method(tmp_path, monkeypatch, method):
    document = studies.tables([method], orders=["a>b>c>d"], seeds=[0])
    document["stages"]["later"] = document["stages"]["screen"] | {"seeds": [1]}
    ledger = studies.run(tmp_path, document, stage="screen")
    assert building.rows(ledger, "select distinct rules from environments") == [{"rules": RULES}]
    sealed = tl.seal(ledger)
    monkeypatch.setattr(method_class(method, [method]), "version", 2)
    with pytest.raises(tl.BadInput, match=r"this study began with .*version.*another name"):
        studies.run(tmp_path, document)
    assert tl.seal(ledger) == sealed
    assert tl.run_study(tmp_path / "study.toml", ledger, stage="screen").resumed == 1
    assert {each.verdict for each in tl.audit(ledger, learners=[method])} == {"not_replayable"}
    assert tl.run_study(studies.write_study(tmp_path, document | {"name": "again"}), ledger).completed == 2


def test_a_later_key_enters_a_plans_document_only_once_it_is_set():
    class Wider(Section, frozen=True):
        old: int = 1
        new: Later[int] = 2

    assert as_document({"b": Wider(), "a": Wider(new=3)}) == {"a": {"old": 1, "new": 3}, "b": {"old": 1}}


def test_a_margin_that_nothing_will_test_is_pointed_out(tmp_path):
    (tmp_path / "study.toml").write_text(GOOD + "[endpoints.mean_final]\ndelta = 0.02")
    with pytest.warns(UserWarning, match="endpoints.mean_final has a delta, but will not be tested"):
        tl.register_study(tmp_path / "study.toml", tmp_path / "ledger")
