"""Ledgers that are hostile, that lack their data, or that cannot be written to."""

import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest

import trainledger as tl
from tests import studies
from tests.forging import forge, set_value
from trainledger.learners.study import workers
from trainledger.learners.study.runs import run_id_of
from trainledger.ledger.events.runs import Registration, RunEnd, RunStart
from trainledger.ledger.leaves.studies.plan import registered_plans
from trainledger.ledger.store.blobs import BlobPlace
from trainledger.ledger.store.commits import sha256
from trainledger.ledger.store.reader import Ledger
from trainledger.ledger.store.writer import StreamWriter, events_as_batches
from trainledger.replay.leaves.studies.records import limits

ORDER = ("a", "b", "c", "d")


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    return studies.run(tmp_path_factory.mktemp("honest"), studies.tables(orders=["a>b>c>d"], seeds=[0]))


@pytest.fixture
def refusals(cli, monkeypatch, tmp_path):
    """What audit, rebuild and transplant each say of a run. None may get as far as starting work."""

    def said(ledger, run_id):
        monkeypatch.setattr(workers.Worker, "call", lambda *_: pytest.fail("work was started"))
        outcomes = [
            cli("audit", ledger, "--run", run_id, "--format", "json"),
            cli("rebuild", ledger, run_id, "-o", tmp_path / "state"),
            cli("transplant", ledger, "--donor", run_id, "--recipient", run_id, "--parts", "*", "--at", 4),
        ]
        assert all(each.status for each in outcomes)
        assert all(len(each.err.splitlines()) == 1 for each in outcomes[1:])
        return [each.out + each.err for each in outcomes]

    return said


def invent(honest, folder, changes, blobs=None):
    """A ledger whose plan is the honest one with these changes, and one run that follows that plan."""
    document = msgspec.to_builtins(*registered_plans(Ledger(honest)).values())
    document["versions"] = {"Learner": 2}  # As for a plan that begins today with a learner of its own.
    for path, value in changes.items():
        *tables, key = path.split(".")
        table = document
        for name in tables:
            table = table[name]
        table[key] = value
    text = msgspec.json.encode(document)
    registration = Registration("small", sha256(text), text.decode())
    method = document["study"]["stages"]["screen"]["methods"][0]
    start = RunStart("planned", "small", registration.digest, "digits", "screen", method, order=ORDER, seed=0)
    state = tl.Checkpoint(part="module/net", digest="0" * 64, size_bytes=8, position=4, step=4)
    batches = [tl.Exposure(examples=1)] * 40
    run = events_as_batches([start, *batches, state, RunEnd("completed")], run_id_of(start))
    StreamWriter(folder).commit([*events_as_batches([registration]), *run], blobs)
    return folder, run_id_of(start)


SPLIT = {"digest": "0" * 64, "examples": 1, "size_bytes": 1}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"study.stages.screen.methods": ["os:system"]}, "is not bundled, and was not run"),
        ({"study.training.hidden": [65_536] * 64}, "parameters, and the limit is"),
        ({"study.methods.sequential": {"hidden": [65_536] * 64}}, "parameters, and the limit is"),
        ({"study.methods.sequential": {"shell": "id"}}, "settings that 'sequential' does not take"),
        ({"study.stages.screen.orders": 999_999}, "calls for 999,999 runs or more"),
        ({"study.stages.screen.orders": 2**62}, "runs or more"),
        ({"study.stages.screen.families": ["absent"]}, "does not describe the family"),
        ({"families.digits.tasks.a": {"test": SPLIT}}, "each with train and test data"),
        ({"study.training.epochs": 10**9}, "$.study.training.epochs"),
    ],
)
def test_a_hostile_plan_is_refused(honest, refusals, tmp_path, changes, message):
    assert all(message in each for each in refusals(*invent(honest, tmp_path / "hostile", changes)))


def test_a_learner_that_the_ledger_names_is_not_even_imported(honest, refusals, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    hostile = invent(honest, tmp_path / "hostile", {"study.stages.screen.methods": ["planted:Net"]})
    assert all("--learner" in each for each in refusals(*hostile))
    assert not (tmp_path / "ran").exists()


def test_a_plan_cannot_make_a_replay_outlast_its_record(honest, tmp_path):
    ledger, run_id = invent(honest, tmp_path / "hostile", {"study.training.epochs": 10_000})
    assert tl.audit(ledger, runs=[run_id])[0].verdict == "mismatch"
    with pytest.raises(tl.CorruptLedger, match="records at most 40"):
        tl.rebuild(ledger, run_id)
    with pytest.raises(tl.CorruptLedger, match="records at most 40"):
        tl.transplant(ledger, donor=run_id, recipient=run_id, parts="*", at=4)


@pytest.mark.parametrize("relative", [False, True])
def test_a_path_in_the_plan_is_only_a_name_to_ask_for(honest, refusals, tmp_path, monkeypatch, relative):
    (tmp_path / "outside.npz").touch()
    monkeypatch.setattr(
        "trainledger.learners.data.families.read_examples", lambda *_: pytest.fail("it was opened")
    )
    path = "../outside.npz" if relative else str(tmp_path / "outside.npz")
    changes = {"study.families.digits.data": path, "study.families.digits.generator": None}
    assert all("with --data" in each for each in refusals(*invent(honest, tmp_path / "hostile", changes)))


def test_a_link_out_of_the_ledger_is_refused(honest, refusals, tmp_path):
    ledger = shutil.copytree(honest, tmp_path / "hostile")
    (file,) = ledger.glob("streams/*/run_start.arrows")
    file.symlink_to(file.rename(tmp_path / "outside"))
    assert all("could lead outside the ledger" in each for each in refusals(ledger, "0"))


def test_a_bomb_that_the_plan_vouches_for_is_not_unpacked(honest, refusals, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_INFLATED_BYTES", 1 << 20)
    monkeypatch.setattr(BlobPlace, "read", lambda *_: pytest.fail("it was unpacked"))
    bomb = bytes(1 << 22)
    split = {"digest": sha256(bomb), "examples": 1, "size_bytes": len(bomb)}
    changes = {"families.digits.tasks": {task: {"train": split, "test": split} for task in ORDER}}
    hostile = invent(honest, tmp_path / "hostile", changes, {sha256(bomb): bomb})
    assert all("was not unpacked" in each for each in refusals(*hostile))


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("config", "{"),
        ("config", '{"hidden":[65536,65536]}'),
        ("order", None),
        ("order", ["a", None]),
        ("order", ["z"] * 10_000),
        ("seed", None),
        ("cuts", None),
        ("cuts", "+++"),
        ("plan", None),
        ("method", "os:system"),
    ],
)
def test_nonsense_in_a_runs_start_is_refused(honest, refusals, tmp_path, column, value):
    forge(honest, tmp_path / "hostile", set_value("run_start", column, value))
    run_id = Ledger(honest).table("run_start")["run_id"][0].as_py()
    assert all(column in each and len(each) < 1000 for each in refusals(tmp_path / "hostile", run_id))


def test_nonsense_is_refused_even_if_the_search_is_said_to_have_chosen_it(refusals, tmp_path):
    tuned = {"methods": {"sequential": {"tune": {"lr": [0.1]}}}}
    document = studies.tables(orders=["a>b>c>d"], seeds=[0], tuning={"trials": 1, "seeds": [9]}) | tuned
    ledger = studies.run(tmp_path, document)
    starts = Ledger(ledger).table("run_start").to_pylist()
    run_id, pilot = (
        next(row["run_id"] for row in starts if row["role"] == role) for role in ("planned", "pilot")
    )
    assert tl.rebuild(ledger, pilot)
    forge(ledger, tmp_path / "half", set_value("selection", "config", "["))
    forge(
        tmp_path / "half",
        tmp_path / "hostile",
        set_value("run_start", "config", "[", lambda row: row["config"]),
    )
    assert all(
        "not among those that the plan tunes over" in each for each in refusals(tmp_path / "hostile", run_id)
    )


def test_data_that_was_not_kept_is_asked_for_and_checked(cli, tmp_path):
    x, y = np.random.default_rng(0).normal(size=(64, 4)), np.arange(64) % 8
    for name, shift in (("private.npz", 0), ("other.npz", 1)):
        np.savez(tmp_path / name, x_train=x + shift, y_train=y, x_test=x, y_test=y)
    families = {"mine": {"data": "private.npz"}}
    ledger = studies.run(tmp_path, studies.tables(orders=1, seeds=[0], keep_data=False, families=families))
    for given, status, words in [
        ([], 3, "pass the file 'private.npz' with --data"),
        (["--data", tmp_path / "other.npz"], 3, "does not have the hashes"),
        (["--data", (tmp_path / "private.npz").rename(tmp_path / "moved.npz")], 0, "exact"),
    ]:
        outcome = cli("audit", ledger, "--format", "json", *given)
        assert outcome.status == status
        assert words in outcome.out


def test_a_read_only_copy_is_audited_and_left_as_it_was(honest, tmp_path):
    copy = Path(shutil.copytree(honest, tmp_path / "copy"))

    def stamps():
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in (copy, *copy.rglob("*"))}

    before = stamps()
    for path in before:
        path.chmod(0o555)
    try:
        (finding,) = tl.audit(copy)
        assert finding.verdict == tl.audit(copy, block=2)[0].verdict == "exact"
        assert tl.rebuild(copy, finding.run_id)
        tl.transplant(
            copy, donor=finding.run_id, recipient=finding.run_id, parts="*", at=2, into=tmp_path / "own"
        )
        assert stamps() == before
    finally:
        for path in before:
            path.chmod(0o755)
