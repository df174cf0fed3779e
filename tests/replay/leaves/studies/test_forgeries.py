"""Forgeries with valid hashes, plain and behind a false claim of another environment."""

import math

import pytest
from msgspec.structs import replace

import trainledger as tl
from tests import studies
from tests.forging import drop_rows, forge, insert_rows, set_value
from trainledger.learners.execution.fold import Fold
from trainledger.learners.registry import METHODS
from trainledger.ledger.store.reader import Ledger
from trainledger.replay.judge.differences import differing_fields

OTHER_PROBE = {"probe": "f" * 64}
DRAWN = "tests.learners.own:Adapted"
CLAIMS = {
    "none": {},
    "probe": OTHER_PROBE,
    "native": OTHER_PROBE | {"numerics": "native"},
    "device": OTHER_PROBE | {"numerics": "native", "device": "cuda"},
    "version": {"method_version": 99},
}


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    document = studies.tables(orders=["a>b>c>d"], scoring={"probes": 0}, training={"batch": 64})
    return studies.run(tmp_path_factory.mktemp("honest"), document)


def events(ledger, tag, **wanted):
    found = (row for row in Ledger(ledger).table(tag).to_pylist() if wanted.items() <= row.items())
    return sorted(found, key=lambda row: row["seq"])


def at(target):
    return lambda row: (row["attempt"], row["seq"]) == (target["attempt"], target["seq"])


def together(*edits):
    def edit(tag, batch):
        for each in edits:
            batch = each(tag, batch)
        return batch

    return edit


def claim(**environment):
    return together(*(set_value("environment", name, value) for name, value in environment.items()))


def hidden_update(target):
    """Later events are renumbered, so the sequence has no gap or repeat."""

    def make_room(tag, batch):
        later = lambda row: row["attempt"] == target["attempt"] and row["seq"] > target["seq"]  # noqa: E731
        return set_value(tag, "seq", lambda row: row["seq"] + 1, later)(tag, batch)

    return together(make_room, insert_rows("update", at(target), seq=target["seq"] + 1))


@pytest.fixture(scope="module")
def forgeries(ledger):
    """Each one's edit, and the event at which the ledger becomes false."""
    mine, other = (events(ledger, "run_start", seed=seed)[0]["run_id"] for seed in (0, 1))
    score = events(ledger, "evaluation", run_id=mine, position=2)[0]
    batch, update, work = (events(ledger, tag, run_id=mine)[5] for tag in ("exposure", "update", "backward"))
    (initial,), (trained,), (foreign,) = (
        events(ledger, "checkpoint", run_id=run_id, position=position)
        for run_id, position in ((mine, 0), (mine, 2), (other, 2))
    )
    swapped = [*batch["example_ids"][:-1], batch["example_ids"][0]]
    return {
        "score": (set_value("evaluation", "score", 0.0, at(score)), "evaluation", score),
        "example": (set_value("exposure", "example_ids", swapped, at(batch)), "exposure", batch),
        "update": (hidden_update(update), "update", update | {"seq": update["seq"] + 1}),
        "checkpoint": (
            set_value("checkpoint", "digest", foreign["digest"], at(trained)),
            "checkpoint",
            trained,
        ),
        "image": (set_value("checkpoint", "digest", trained["digest"], at(initial)), "checkpoint", initial),
        "budget": (set_value("backward", "examples", 1, at(work)), "backward", work),
    }


def audit_forged(ledger, folder, run_id, *edits):
    assert forge(ledger, folder / "forged", together(*edits))
    return tl.audit(folder / "forged", runs=[run_id])[0]


@pytest.mark.parametrize("claimed", CLAIMS)
@pytest.mark.parametrize("name", ["score", "example", "update", "checkpoint", "image", "budget"])
def test_each_forgery_is_caught_at_its_event(ledger, forgeries, tmp_path, name, claimed):
    edit, kind, target = forgeries[name]
    caught = audit_forged(ledger, tmp_path, target["run_id"], edit, claim(**CLAIMS[claimed]))
    other_code_could = claimed == "version" and name not in ("score", "example")
    assert caught.verdict == ("not_replayable" if other_code_could else "mismatch")
    assert (caught.event, caught.seq) == (kind, target["seq"])
    assert kind != "checkpoint" or caught.part == "module/net"


def other_rounding(from_position):
    """What another processor would leave: every loss a little off, and other states."""
    return together(
        claim(**OTHER_PROBE),
        set_value("update", "loss", lambda row: math.nextafter(row["loss"], 9)),
        set_value("checkpoint", "digest", "e" * 64, lambda row: row["position"] >= from_position),
    )


def test_what_rounding_could_explain_is_inconclusive_and_flagged(ledger, forgeries, tmp_path):
    found = audit_forged(ledger, tmp_path, forgeries["score"][2]["run_id"], other_rounding(1))
    assert (found.verdict, "FLAG" in found.detail) == ("inconclusive", True)


@pytest.mark.parametrize("name", ["score", "example", "update", "image", "budget"])
def test_imitating_other_rounding_hides_nothing_that_it_cannot_explain(ledger, forgeries, tmp_path, name):
    edit, kind, target = forgeries[name]
    caught = audit_forged(ledger, tmp_path, target["run_id"], edit, other_rounding(3))
    assert (caught.verdict, caught.event, caught.seq) == ("mismatch", kind, target["seq"])


def test_a_few_equal_losses_do_not_convict_states_that_differ_throughout(ledger, forgeries, tmp_path):
    states = set_value("checkpoint", "digest", "e" * 64, lambda row: row["position"])
    found = audit_forged(ledger, tmp_path, forgeries["score"][2]["run_id"], states, claim(**CLAIMS["native"]))
    assert found.verdict == "inconclusive"


def test_an_accuracy_must_be_a_share_of_the_examples(ledger, forgeries, tmp_path):
    _, _, target = forgeries["score"]
    edit = set_value("evaluation", "score", 1 - 0.5 / target["examples"], at(target))
    caught = audit_forged(ledger, tmp_path, target["run_id"], edit, other_rounding(1))
    assert (caught.verdict, caught.seq) == ("mismatch", target["seq"])


@pytest.mark.parametrize(
    ("model", "claimed", "verdict", "words"),
    [
        (None, OTHER_PROBE, "inconclusive", "other arithmetic"),
        (None, {"processor": "other", "versions": '{"torch":"0"}'}, "mismatch", "score"),
        (DRAWN, OTHER_PROBE, "inconclusive", "other arithmetic"),
        (DRAWN, {"processor": "other"}, "inconclusive", "other arithmetic"),
        (DRAWN, {"versions": '{"torch":"0","pyarrow":"0"}'}, "inconclusive", "torch was 0 and is"),
        (DRAWN, {"versions": '{"pyarrow":"0","absent":"0"}'}, "mismatch", "the hash of frozen/0"),
    ],
)
def test_other_arithmetic_may_show_before_training(tmp_path, model, claimed, verdict, words):
    """A first loss is rounded by the processor, and so are the weights that a user's model draws by itself."""
    family = {"function": "tests.learners.own:lines", "arguments": {"examples": 40}, "loss": "mse"}
    document = studies.tables(
        orders=["a>b"],
        seeds=[0],
        families={"lines": family},
        scoring={"probes": 0, "initial": True},
        training={"model": model} if model else {},
    )
    ledger = studies.run(tmp_path, document)
    edits = (
        claim(**claimed),
        set_value("evaluation", "score", lambda row: math.nextafter(row["score"], 9)),
        set_value("checkpoint", "digest", "e" * 64, lambda row: model or row["position"]),
    )
    assert forge(ledger, tmp_path / "forged", together(*edits))
    (found,) = tl.audit(tmp_path / "forged", learners=[model] if model else [])
    assert (found.verdict, words in found.detail) == (verdict, True), found.detail


def test_a_replay_that_crashes_accuses_nobody_and_hides_no_swapped_example(
    ledger, forgeries, tmp_path, monkeypatch
):
    real = Fold.train

    def train(fold, state, index, block):
        if block.position == 4:
            raise RuntimeError("out of memory")
        return real(fold, state, index, block)

    monkeypatch.setattr(Fold, "train", train)
    edit, _, target = forgeries["example"]
    (honest,) = tl.audit(ledger, runs=[target["run_id"]])
    assert (honest.verdict, "raised RuntimeError: out of memory" in honest.detail) == ("not_replayable", True)
    assert audit_forged(ledger, tmp_path, target["run_id"], edit).verdict == "mismatch"


def test_a_portable_run_that_claims_native_is_also_replayed_as_portable(
    ledger, forgeries, tmp_path, real_workers
):
    edit, _, target = forgeries["checkpoint"]
    caught = audit_forged(ledger, tmp_path, target["run_id"], edit, claim(numerics="native"))
    assert (caught.verdict, caught.seq) == ("mismatch", target["seq"])


def test_an_innocent_second_attempt_does_not_cover_for_the_first(ledger, forgeries, tmp_path):
    edit, _, target = forgeries["score"]
    decoy = insert_rows("run_start", lambda row: row["run_id"] == target["run_id"], attempt=7, time_ns=2**62)
    assert audit_forged(ledger, tmp_path, target["run_id"], edit, decoy).verdict == "mismatch"


def test_a_finished_search_cannot_shed_a_pilots_cost_as_an_interruption(tmp_path):
    document = studies.tables(["random_curriculum"], seeds=[0], tuning={"trials": 1, "seeds": [9]})
    ledger = studies.run(tmp_path, document)
    (pilot,) = events(ledger, "run_start", role="pilot")

    def cut(tag, batch):
        return drop_rows(tag, lambda row: row["run_id"] == pilot["run_id"] and row["seq"] > 20)(tag, batch)

    caught = audit_forged(ledger, tmp_path, pilot["parent_id"], cut)
    assert (caught.verdict, caught.seq) == ("mismatch", 21)


@pytest.mark.parametrize("method", [name for name, kind in METHODS.items() if kind.fixed_work])
def test_no_float_steers_the_work_of_the_methods_held_to_their_counts(method):
    experiment, (attempt,) = studies.experiment_and_attempts(studies.tables([method], ["a>b>c>d"], [0]))
    slow, fast = (
        studies.events_of(experiment, [attempt._replace(start=replace(attempt.start, **changes))])
        for changes in ({"config": '{"lr":0.001}'}, {"config": '{"lr":0.2}'})
    )
    changed = {
        name
        for tag in slow.tables.keys() | fast.tables.keys()
        for pair in zip(slow[tag], fast[tag], strict=True)
        for name in differing_fields(*({"kind": tag} | row for row in pair))
    }
    assert changed <= {"config", "loss", "score", "calibration_error", "digest", "correct"}
    assert ("loss" in changed) == (method != "scheduler")  # It throws every step away.
