"""Each way in which an audit could pass a false job, or accuse an honest one, by trusting a name or a number."""

import datetime
import random
import re
import sys
import time
from pathlib import Path

import pytest
import torch

import trainledger as tl
from tests.forging import forge, set_value
from tests.jobs import audit_in_process, in_process
from tests.replay.loops import Shape, train
from trainledger.ledger.events.runs import Numerics
from trainledger.ledger.numerics.jobs import may_vary
from trainledger.replay.scripts import protection


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def logging(values):
    def script():
        with tl.start_run("runs", run_id="job") as run:
            run.log(0, values())

    return script


def audit(script=lambda: train("unused"), ledger="runs", **options):
    return audit_in_process(ledger, "job", script, **options)


@pytest.mark.parametrize("name", ["bbox_mAP_s", "time_series/accuracy", "train_runtime", "step_time"])
def test_no_name_lets_a_false_value_pass(name):
    logging(lambda: {name: 0.9})()
    finding = audit(logging(lambda: {name: 0.2}))
    assert finding.verdict == "mismatch"
    assert finding.detail == f"At step 0 the ledger has {name} = 0.9, but the replay gave 0.2."


@pytest.mark.leaf
def test_a_timer_is_told_by_experiment_and_named_on_the_first_line(cli):
    script = logging(lambda: {"loss": 1.0, "accuracy": time.perf_counter() % 1})
    script()
    with in_process(script):
        outcome = cli("audit", "runs", "--run", "job", "--", "train")
        assert tl.rehearse(["train"])[0].status == "pass"
    assert (outcome.status, outcome.out) == (0, "job: exact. Not confirmed: accuracy.\n")


def test_a_timer_in_whole_minutes_is_told_in_a_real_process():
    Path("job.py").write_text(
        "from datetime import datetime\nfrom time import time\nimport trainledger as tl\n"
        "began, started = time(), datetime.now()\n"
        "with tl.start_run('runs', run_id='job') as run:\n"
        "    run.log({'loss': 1, 'a': (time() - began) // 60, 'b': (datetime.now() - started).seconds // 60})\n"
    )
    logging(lambda: {"loss": 1, "a": 7, "b": 7})()
    finding = tl.audit_script("runs", "job", [sys.executable, "job.py"])
    assert (finding.verdict, finding.not_confirmed) == ("exact", ("a", "b"))
    assert datetime.datetime.now().year < 2042


def test_noise_in_a_job_that_is_not_watched_is_no_timer():
    script = logging(lambda: {"lr": 0.1, "loss": random.SystemRandom().random()})
    script()
    finding = audit(script)
    assert (finding.verdict, "Two runs of the command differ in loss" in finding.detail) == (
        "inconclusive",
        True,
    )


def at(when, action):
    return lambda step, run, model: action(run, model) if step == when else None


@pytest.mark.leaf
@pytest.mark.parametrize("step", [None, 12, 10**6])
def test_a_sample_replays_the_span_that_supplies_a_final_value(step):
    train("runs", hook=at(4, lambda run, _: run.log({"loss" if step else "test/accuracy": 0.99}, step=step)))
    finding = audit(sample=0)
    assert (finding.verdict, "steps 3 to 6: mismatch" in finding.detail) == ("mismatch", True)


@pytest.mark.leaf
def test_a_sample_replays_a_span_whose_updates_do_not_fit_its_steps():
    train("runs", hook=at(4, lambda run, _: run.emit(tl.Update(step=99_999))))
    assert audit(sample=0).verdict == "mismatch"


@pytest.mark.leaf
def test_a_sample_replays_a_span_that_claims_to_be_cheaper_than_the_others():
    train("runs")
    forge("runs", "forged", set_value("backward", "flops", 1, lambda row: row["step"] in (3, 4, 5)))
    assert "steps 3 to 6: mismatch" in audit(ledger="forged", sample=0).detail


@pytest.mark.leaf
def test_coverage_counts_updates_wherever_the_steps_begin_and_the_seed_is_fresh():
    shape = Shape(first_step=99_999)
    train("runs", shape)
    details = [audit(lambda: train("unused", shape), sample=0).detail for _ in range(2)]
    assert all("Replayed 6 of 12 steps (50.0%)" in each and "The other 6 steps" in each for each in details)
    assert len({re.search(r"--seed (\d+)", each)[1] for each in details}) == 2


@pytest.mark.leaf
def test_every_sample_crosses_each_resumption():
    train("runs", kill_at=7)
    train("runs", hook=at(6, lambda _, model: model[2].weight.data.fill_(1)))
    finding = audit(sample=0)
    assert (finding.verdict, "steps 3 to 9: mismatch" in finding.detail) == ("mismatch", True)


@pytest.mark.parametrize(
    ("resume_from", "recorded", "verdict"),
    [
        (None, (False, True), "inconclusive"),
        (0, (True, False), "inconclusive"),
        (0, (False, True), "inconclusive"),
        (0, (True, True), "exact"),
    ],
)
def test_the_config_that_the_views_show_must_be_the_commands(resume_from, recorded, verdict):
    def script(train_on_test=True):
        config = {"train_on_test": train_on_test}
        with tl.start_run("runs", run_id="job", resume_from=resume_from, config=config) as run:
            run.log(0, {"accuracy": 0.99})

    tl.start_run("runs", run_id="job", config={"train_on_test": recorded[0]}).close()
    script(recorded[1])
    finding = audit(script)
    assert (finding.verdict, "train_on_test = false" in finding.detail) == (verdict, verdict != "exact")


@pytest.mark.leaf
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("how", [{}, {"steps": (9, 12)}, {"sample": 0}])
def test_a_recorded_change_of_rate_is_no_accusation(how):
    train("runs", kill_at=7)
    train("runs", Shape(lr=0.01))
    finding = audit(**how)
    assert (finding.verdict, "lr = 0.01 against the command's 0.05" in finding.detail) == (
        "inconclusive",
        True,
    )


@pytest.mark.leaf
def test_a_span_under_a_script_with_another_rate_does_not_pass():
    train("runs", Shape(lr=0.2))
    forge("runs", "forged", set_value("run_start", "config", '{"lr": 0.05}'))
    assert audit(ledger="forged", steps=(6, 9)).verdict == "mismatch"


@pytest.mark.leaf
def test_a_best_score_that_is_not_kept_is_never_an_accusation_and_a_whole_audit_confirms_it():
    shape = Shape(best=True, running_mean=True)
    train("runs", shape)
    sampled = audit(lambda: train("unused", shape), sample=0)
    assert (sampled.verdict, "mean" in sampled.not_confirmed) == ("exact", True)
    assert audit(lambda: train("unused", shape)).not_confirmed == ()


@pytest.mark.parametrize(
    ("kind", "column", "value"), [("evaluation", "score", 0.987), ("scalars", "values", [0.001])]
)
def test_a_claim_of_another_processor_hides_no_score_when_the_training_replays(kind, column, value):
    train("runs")
    forge("runs", "score", set_value(kind, column, value, lambda row: row["step"] in (None, 11)))
    forge("score", "forged", set_value("environment", "processor", "another"))
    assert audit(ledger="forged").verdict == "mismatch"


@pytest.mark.parametrize(("warn_only", "varies"), [("true", True), ("null", True), ("false", False)])
def test_kernels_that_only_warn_are_not_repeatable(warn_only, varies):
    settings = f'{{"deterministic_algorithms": true, "warn_only": {warn_only}}}'
    assert may_vary(Numerics("native", "cuda A", None, settings, "{}")) == varies


@pytest.mark.leaf
def test_a_rehearsal_prints_the_line_that_a_prefetching_loop_needs():
    with in_process(lambda: train("unused", Shape(prefetch="forgotten"))):
        resumes = tl.rehearse(["train"], steps=8)[1]
    assert (resumes.status, "X, Y = watched.carry(X, Y)" in resumes.detail) == ("fail", True)


WRITER = """
import os, sys, trainledger as tl
from pathlib import Path
print("job: exact")
with tl.start_run("runs", run_id="job") as run:
    run.log(0, {"loss": 1, "a\\nReplayed 1 of 1 steps": float(sys.argv[1])})
for folder in sys.argv[2:]:
    Path(folder, "ckpt.pt").write_text("early")
    Path(folder, "new.txt").touch()
    os.remove(Path(folder, "old.pt"))
"""


@pytest.mark.parametrize("overlay", [True, False])
def test_a_replay_leaves_the_users_files_alone_and_writes_no_line_of_the_report(
    cli, monkeypatch, tmp_path_factory, overlay
):
    if overlay and not protection.has_overlays():
        pytest.skip("this system allows no overlay")
    monkeypatch.setattr(protection, "has_overlays", lambda: overlay)
    folders = [Path(), Path("out").resolve(), *[tmp_path_factory.mktemp("elsewhere")] * overlay]
    for folder in folders:
        folder.mkdir(exist_ok=True)
        torch.save(1, folder / "old.pt")
        (folder / "ckpt.pt").write_text("late")
    Path("job.py").write_text(WRITER)
    logging(lambda: {"loss": 1, "a\nReplayed 1 of 1 steps": 1})()
    outcome = cli(
        "audit", "runs", "--run", "job", "--ignore", "a*", "--", sys.executable, "job.py", 2, *folders
    )
    assert outcome.out == "job: exact. Not confirmed: a\\nReplayed 1 of 1 steps.\n"
    log = Path(re.search(r"output is in (\S+)", outcome.err)[1])
    assert log.read_text() == "job: exact\n"
    log.unlink()
    for folder in folders:
        assert (folder / "ckpt.pt").read_text() == "late"
        assert ((folder / "old.pt").exists(), (folder / "new.txt").exists()) == (True, False)
