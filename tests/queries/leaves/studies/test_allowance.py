"""Whether the methods of a stage had the same allowance, and what follows if they had not."""

import warnings
from pathlib import Path

import msgspec
import pytest

import trainledger as tl
from tests import studies
from tests.building import rows
from trainledger._order_studies import _prepared
from trainledger.learners.execution.execute import execute
from trainledger.learners.execution.experiment import Experiment
from trainledger.learners.registry import METHODS
from trainledger.learners.study.file import BUNDLED, read_study
from trainledger.learners.study.groups import new_attempts
from trainledger.learners.study.planning import prepare
from trainledger.learners.study.runner import register_plan
from trainledger.ledger.jobs.environment import this_environment
from trainledger.ledger.leaves.studies.plan import register
from trainledger.ledger.leaves.studies.recorder import Recorder
from trainledger.ledger.store.folder import create_ledger
from trainledger.ledger.store.writer import StreamWriter, events_as_batches
from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.checks import contract

RELEASED = Path(__file__).parents[3] / "ledger/released/format1-sources/succession.toml"
RELEASED_PLAN = "e37ae643ea9c9094743d79ed18e46f9edefd6e657230320de189c48e44741876"
FAMILY = {"generator": "synthetic", "train_examples": 40, "tasks": {"a": [0, 1], "b": [2, 3]}}


def findings(ledger, check="allowance"):
    return rows(ledger, f"from {check}_findings where detail is not null order by detail")


def sampled(study, ledger):
    """Register a large study, and do one run each of three methods on the digits, with no search."""
    experiment = prepare(read_study(study), Path())
    _, runs = register_plan(experiment, ledger)
    for method in ("modular", "sequential", "static_moe"):
        cell = "confirmation", "digits", method, "none"
        run_id = next(
            key for key, run in runs.items() if (run.stage, run.family, run.method, run.cuts) == cell
        )
        recorder = Recorder(StreamWriter(ledger).commit)
        execute(experiment, new_attempts({run_id: runs[run_id]}), this_environment(), recorder)
    return ledger


def test_the_released_succession_fails_and_each_inequality_is_named(tmp_path):
    found = findings(sampled(RELEASED, tmp_path / "ledger"))
    failing = {row["entry"]: row["detail"] for row in found if not row["notice"]}
    assert {row["stage"] for row in found if row["notice"]} == {"screen"}
    assert failing.keys() == {"parameters", "evaluations", "optimizer", "trials"}
    pool, network, experts = 4 * (10 * 67 + 2), 32 * 67 + 2, 4 * (8 * 67 + 2)
    assert f"{pool} for modular; {network} for sequential; {experts} for static_moe" in failing["parameters"]
    assert "adam for modular; sgd for detached, ewc, joint" in failing["optimizer"]
    assert "0 for detached, map_elites, pbt, sequential; 4 for ewc" in failing["trials"]
    assert f"{1 + 2 + 3 + 4} for modular; 0 for sequential, static_moe" in failing["evaluations"]


def test_the_bundled_succession_passes(tmp_path):
    ledger = sampled(BUNDLED["succession"], tmp_path / "ledger")
    examined = rows(ledger, "select entry, detail from allowance_findings where stage = 'confirmation'")
    assert {row["entry"] for row in examined} == {
        "parameters",
        "optimizer",
        "trials",
        "evaluations",
        "precision",
    }
    assert not findings(ledger)


def test_a_ledger_that_began_the_released_succession_resumes_from_its_file(tmp_path):
    plan = msgspec.structs.replace(prepare(read_study(RELEASED), Path()).plan, versions={})
    assert register(plan).digest == RELEASED_PLAN
    create_ledger(tmp_path)
    StreamWriter(tmp_path).commit(events_as_batches([register(plan)]))
    assert _prepared(read_study(RELEASED), Path(), tmp_path).plan == plan
    assert (
        register(_prepared(read_study(BUNDLED["succession"]), Path(), tmp_path).plan).digest != RELEASED_PLAN
    )


def test_the_fashion_study_has_the_design_of_succession():
    fashion, succession = (read_study(BUNDLED[name]) for name in ("fashion", "succession"))
    assert fashion.methods == succession.methods and fashion.analysis == succession.analysis
    assert {name: each.methods for name, each in fashion.stages.items()} == {
        name: each.methods for name, each in succession.stages.items()
    }


def document(role="confirmation", methods=("sequential", "replay"), **tables):
    tables.setdefault("endpoints", {"final": {"delta": 0.02}})
    tables["methods"] = tables.pop("settings", {})
    return studies.tables(methods, "all", range(3), {"role": role}, families={"f": FAMILY}) | tables


def test_what_the_plan_shows_is_said_before_any_run(tmp_path):
    rates = {"tune": {"lr": [0.01, 0.1]}}
    cases = {
        "momentum": ({"replay": {"momentum": 0.9}}, "sgd, momentum 0.9 for replay; sgd for sequential"),
        "choice": (
            {"replay": {"tune": {"optimizer": ["sgd", "adam"]}}, "sequential": rates},
            "adam or sgd for replay; sgd for sequential",
        ),
        "grid": (
            {"replay": {"tune": {"lr": [0.01, 0.1, 1], "memory": [10, 20]}}, "sequential": rates},
            "4 for replay; 2 for sequential",
        ),
        "fair": ({"replay": rates | {"momentum": 0.0}, "sequential": rates}, None),
    }
    for name, (settings, words) in cases.items():
        with warnings.catch_warnings(record=True, action="always") as said:
            tl.register_study(
                studies.write_study(tmp_path, document(settings=settings, name=name)), tmp_path / "ledger"
            )
        assert [words in str(each.message) for each in said] == ([True] if words else [])


@pytest.mark.filterwarnings("ignore")
def test_an_unequal_confirmation_alone_is_withheld(tmp_path):
    wider = {"replay": {"hidden": [33]}}
    for each in (
        document(name="unequal", settings=wider),
        document("screen", name="screened", settings=wider),
        document(name="meant", settings=wider, analysis={"unequal": ["parameters"]}),
    ):
        ledger = studies.run(tmp_path, each)
    assert {row["study"]: row["notice"] for row in findings(ledger)} == {
        "unequal": False, "screened": True, "meant": True
    }  # fmt: skip
    result = tl.analyze(ledger)
    assert result.failed_checks == ["allowance"]
    assert {each.study for each in result.contrasts if each.status == "withheld"} == {"unequal"}
    with Session(ledger) as session:
        contract.choose_runs(
            session, [row["run_id"] for row in rows(ledger, "from runs where study = 'meant'")]
        )
        assert {each.check: each.status for each in contract.run_checks(session)}["allowance"] == "notice"


def test_a_method_in_another_precision_is_named(tmp_path, monkeypatch):
    recorded = Experiment.environment

    def environment(self, learner, caller):
        precision = "bfloat16" if isinstance(learner, METHODS["replay"]) else "float32"
        return msgspec.structs.replace(recorded(self, learner, caller), precision=precision)

    monkeypatch.setattr(Experiment, "environment", environment)
    [found] = findings(studies.run(tmp_path, document("screen")))
    assert found["detail"].endswith("the precision differs: bfloat16 for replay; float32 for sequential")


@pytest.mark.filterwarnings("ignore")
def test_searches_are_noticed_at_an_edge_and_a_curriculum_shares_its_trials(tmp_path):
    settings = {
        "sequential": {"tune": {"lr": [1e-9, 1e-8, 0.5]}},
        "replay": {"tune": {"lr": [1e-9, 0.5, 1e9]}},
        "ewc": {"tune": {"strength": [0, 1e20, 1e25]}},
        "random_curriculum": {"tune": {"lr": [1e-9, 0.5]}},
        "modular": {"tune": {"rate": [1e-9, 0.03, 1e9]}},
    }
    tuning = {"trials": 3, "seeds": [9], "evaluations": 2}
    ledger = studies.run(tmp_path, document("screen", settings, settings=settings, tuning=tuning))
    assert [row["detail"] for row in findings(ledger, "tuning")] == [
        "on f, ewc left its learning rate untuned, and other methods tuned theirs",
        "on f, random_curriculum chose lr = 0.5, the highest of its grid",
        "on f, sequential chose lr = 0.5, the highest of its grid",
    ]
    found = {row["entry"]: row["detail"] for row in findings(ledger)}
    assert "trials" not in found and "over the 2 allowed: 3 for modular" in found["evaluations"]
    tried = "select trials.config from trials join runs using (run_id) where method = 'random_curriculum' order by number"
    assert [row["config"] for row in rows(ledger, tried)] == ['{"lr":1e-9}', '{"lr":0.5}', '{"lr":0.5}']
    used = "select distinct config from runs where method = 'random_curriculum' and role = 'planned'"
    assert rows(ledger, used) == [{"config": '{"lr":0.5}'}]
    settings["random_curriculum"] = settings["replay"]
    with pytest.raises(tl.BadInput, match="leaves none of 3 trials"):
        studies.run(tmp_path, document("screen", settings, settings=settings, tuning=tuning))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("recorded", "verdicts"), [(None, {"exact"}), ("sgd", {"exact", "mismatch"})])
def test_an_audit_allows_an_unrecorded_optimizer_but_no_false_one(tmp_path, monkeypatch, recorded, verdicts):
    with monkeypatch.context() as patch:
        patch.setattr(METHODS["modular"], "own_optimizer", recorded)
        ledger = studies.run(tmp_path, studies.tables(["modular"], ["a>b"], [0], families={"f": FAMILY}))
    assert {each.verdict for each in tl.audit(ledger)} == verdicts
