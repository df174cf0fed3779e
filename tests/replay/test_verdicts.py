"""Jobs on which an audit could err either way: a false result called exact, or an honest one called false."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import trainledger as tl
from tests.building import Builder, rows
from tests.forging import drop_rows, forge, insert_rows, set_value
from tests.jobs import audit_in_process, train
from trainledger.ledger.events.work import Scalars
from trainledger.ledger.numerics.probe import differing_parts, probe_digest
from trainledger.replay.findings import Finding


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def audit(ledger="runs", script=lambda: train("runs"), **options):
    return audit_in_process(ledger, "job", script, **options)


def two_scores():
    with tl.start_run("runs", run_id="job") as run:
        run.emit(tl.Evaluation(score=0.9))
        run.log(0, {"loss": 1.0})
        run.emit(tl.Evaluation(score=0.4))


def final_score(ledger="runs"):
    return rows(ledger, "select final from task_outcomes")[0]["final"]


@pytest.mark.leaf
def test_an_empty_resumption_hides_no_score():
    two_scores()
    tl.start_run("runs", run_id="job", resume_from=10**9).close()
    assert final_score() == 0.4
    forge("runs", "forged", drop_rows("evaluation", lambda row: row["score"] == 0.4))
    assert final_score("forged") == 0.9
    assert audit("forged", two_scores).verdict == "inconclusive"


@pytest.mark.parametrize(("true_id", "false_id"), [(1, 2), (2, 1)])
@pytest.mark.parametrize("false_first", [True, False])
def test_attempts_with_one_start_time_have_one_history(true_id, false_id, false_first):
    def script():
        with tl.start_run("runs", run_id="job") as run:
            run.log(0, {"loss": 0.4})

    with Builder(Path("runs")) as ledger:
        for attempt, loss in sorted(
            [(true_id, 0.4), (false_id, 0.1)], key=lambda each: each[1], reverse=not false_first
        ):
            ledger.run("job", [Scalars(0, ("loss",), (loss,))], attempt=attempt, resume_from=0)
    (shown,) = rows("runs", "select value from metrics_lineage")
    assert audit(script=script).verdict == {0.4: "exact", 0.1: "mismatch"}[shown["value"]]


def test_an_attempt_comes_after_the_one_that_it_follows_whatever_the_clocks_say(tmp_path):
    with Builder(tmp_path / "runs") as ledger:
        first = ledger.run(
            "job", [Scalars(n, ("a",), (1.0,)) for n in range(10)], status="failed", start_s=100
        )
        second = ledger.run(
            "job", [Scalars(5, ("a",), (2.0,))], status=None, start_s=70, resume_from=5, follows=first
        )
        ledger.run(
            "job",
            [Scalars(n, ("a",), (3.0,)) for n in range(6, 12)],
            start_s=40,
            resume_from=6,
            follows=second,
        )
        ledger.run("loop", attempt=10**6, follows=10**6)
    assert rows("runs", "select distinct status from runs") == [{"status": "completed"}]
    assert [row["value"] for row in rows("runs", "from metrics_lineage order by step")] == [1] * 5 + [2] + [
        3
    ] * 6


def test_a_label_that_differs_is_named():
    train("runs", name="forged", study="famous")
    finding = audit(script=lambda: train("runs", name="plain"))
    assert finding.verdict == "exact"
    assert "its name 'forged' (the command's is 'plain')" in finding.detail
    assert "its study 'famous'" in finding.detail


TRAINER = {"arguments": {"output_dir": "a", "cache": "a", "learning_rate": 0.1}, "time_steps": 1000}


@pytest.mark.parametrize(
    ("changes", "ignore", "verdict", "named"),
    [
        ({"time_steps": 10}, [], "inconclusive", "time_steps = 10 against the command's 1000"),
        ({"output_dir": "b"}, [], "exact", "arguments.output_dir"),
        ({"cache": "b"}, [], "inconclusive", "--ignore arguments.cache"),
        ({"cache": "b"}, ["arguments.cache"], "exact", "arguments.cache"),
        ({"cache": "b", "learning_rate": 9}, ["arguments.cache"], "inconclusive", "arguments.learning_rate"),
        ({"learning_rate": 9}, ["arguments"], "exact", "arguments.learning_rate = 9"),
    ],
)
def test_a_config_is_compared_key_by_key(changes, ignore, verdict, named):
    config = TRAINER | (changes if "time_steps" in changes else {"arguments": TRAINER["arguments"] | changes})
    train("runs", steps=1, config=config)
    finding = audit(script=lambda: train("runs", steps=1, config=TRAINER), ignore=ignore)
    assert (finding.verdict, named in finding.detail) == (verdict, True)


def test_a_function_in_a_config_is_stored_without_its_address():
    def script():
        def activation(x):
            return x

        kept.append(activation)  # So that no two have one address.
        config = {
            "activation": activation,
            "bound": functools.partial(activation, 1),
            "names": {"b", "a", "c"},
        }
        train("runs", steps=1, config=config)

    kept = []
    script()
    assert audit(script=script) == Finding("job", "exact")
    assert json.loads(rows("runs", "select config from runs")[0]["config"])["names"] == ["a", "b", "c"]


@pytest.mark.parametrize(
    "option",
    [["--launcher", "/nonexistent"], ["--block", 99], ["--data", "x"], ["--learner", "a:B"], ["--seed", 3]],
)
def test_an_option_that_a_jobs_audit_cannot_honour_is_refused(cli, option):
    two_scores()
    outcome = cli("audit", "runs", "--run", "job", *option, "--", "true")
    assert (outcome.status, option[0] in outcome.err or option[1] in outcome.err) == (2, True)


@pytest.mark.leaf
def test_ignore_is_refused_for_a_study(cli):
    two_scores()
    assert cli("audit", "runs", "--block", "1").status == 2


@pytest.mark.leaf
def test_a_bit_exact_resumption_is_no_difference():
    train("runs", run_id="whole")
    train("runs", saved=train("runs", stop_at=5))
    assert tl.diff("runs", "whole", "job") is None and tl.diff("runs", "job", "whole") is None
    finding = audit()
    assert (finding.verdict, "lost work" in finding.detail) == ("exact", True)


def test_a_resumption_from_another_state_is_a_mismatch():
    saved = train("runs", stop_at=5)
    saved[1]["0.bias"][0] += 1e-3
    train("runs", saved=saved)
    finding = audit()
    assert (finding.verdict, "At step 5" in finding.detail) == ("mismatch", True)


@pytest.mark.leaf
def test_an_evaluation_just_before_the_saved_step_stays_in_the_history():
    train("runs", saved=train("runs", stop_at=7, save_every=6))
    assert len(rows("runs", "from lineage_evaluations")) == 3
    assert audit().verdict == "exact"


def test_a_job_that_was_stopped_for_good_is_inconclusive():
    train("runs", stop_at=6)
    assert audit().verdict == "inconclusive"
    forge("runs", "forged", set_value("scalars", "values", [0.0], lambda row: row["step"] == 2))
    assert audit("forged").verdict == "mismatch"


@pytest.mark.parametrize(
    "edit",
    [
        insert_rows("evaluation", lambda row: True, run_id="other", score=9.0, seq=10**6),
        insert_rows("run_end", lambda row: True, status="failed", seq=10**6),
        set_value("evaluation", "seq", 5),
    ],
)
def test_events_that_the_views_would_read_otherwise_are_a_mismatch(edit):
    train("runs")
    forge("runs", "forged", edit)
    assert audit("forged").verdict == "mismatch"


def other_bits(tag, batch):
    return set_value("watch.output", "digest", "xxh3:0", lambda row: row["step"] >= 1)(tag, batch)


@pytest.mark.leaf
@pytest.mark.parametrize(
    ("field", "value", "named"),
    [
        ("device", "cuda NVIDIA H200", "It ran on cuda NVIDIA H200, and has no samples"),
        ("probe", lambda row: row["probe"][:-1] + "x", "the probe differs in convolution"),
        ("libraries", '{"torch": "1.0"}', "torch was 1.0"),
        ("settings", '{"threads": 64}', "threads was 64"),
    ],
)
def test_other_bits_from_other_arithmetic_are_inconclusive_and_say_what_differs(field, value, named):
    train("runs")
    forge("runs", "bits", other_bits)
    assert audit("bits").verdict == "mismatch"
    forge("bits", "elsewhere", set_value("numerics", field, value))
    finding = audit("elsewhere")
    assert (finding.verdict, named in finding.detail) == ("inconclusive", True)


@pytest.mark.skipif(os.environ.get("ATEN_CPU_CAPABILITY") != "avx2", reason="needs two instruction sets")
def test_a_job_audited_under_another_instruction_set_is_inconclusive(tmp_path, pytestconfig):
    code = f"import sys; sys.path.append({str(pytestconfig.rootpath)!r}); import tests.jobs; tests.jobs.train('runs')"
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"ATEN_CPU_CAPABILITY": "default"}, check=True
    )
    finding = audit()
    assert (finding.verdict, "cpu_capability was DEFAULT and is AVX2" in finding.detail) == (
        "inconclusive",
        True,
    )


def test_kernels_that_do_not_repeat_their_bits_are_inconclusive_with_the_settings_to_use():
    noise = iter([1e-6, 2e-6, 3e-6])

    def script():
        def jitter(module, inputs, output, amount=next(noise)):  # noqa: B008
            return output + amount

        with torch.nn.modules.module.register_module_forward_hook(jitter):
            train("runs")

    script()
    finding = audit(script=script)
    assert (finding.verdict, "use_deterministic_algorithms" in finding.detail) == ("inconclusive", True)


def test_a_job_records_its_device_settings_and_libraries_and_draws_nothing():
    before = torch.get_rng_state()
    two_scores()
    assert torch.equal(before, torch.get_rng_state())
    (found,) = rows("runs", "from numerics")
    assert (found["device"], json.loads(found["libraries"])["torch"]) == ("cpu", torch.__version__)
    assert json.loads(found["settings"])["threads"] == torch.get_num_threads()


@pytest.mark.parametrize(
    ("function", "part"),
    [
        ("scaled_dot_product_attention", "attention"),
        ("layer_norm", "normalisation"),
        ("conv_transpose2d", "convolution"),
    ],
)
def test_the_probe_tells_which_kernel_differs_and_still_compares_with_a_released_one(
    monkeypatch, function, part
):
    plain, real = probe_digest((4, 4), (2,), "cpu"), getattr(torch.nn.functional, function)
    monkeypatch.setattr(
        torch.nn.functional, function, lambda *args, **named: real(*args, **named) * (1 + 2**-23)
    )
    changed = probe_digest((4, 4), (2,), "cpu", function)
    assert differing_parts(plain, changed) == [part]
    assert differing_parts(plain[:64], changed) == []


def job(
    steps=range(10), each=lambda run, step: run.log(step, {"loss": 1.0}), first=lambda run: None, **start
):
    with tl.start_run("runs", **{"run_id": "job"} | start) as run:
        first(run)
        for step in steps:
            each(run, step)


@pytest.mark.filterwarnings("ignore:run job was in the ledger already")
@pytest.mark.parametrize("resume_from", [5, None])
@pytest.mark.parametrize(
    "habits",
    [
        {"first": lambda run: run.log(0, {"parameters": 5})},
        {"first": lambda run: run.emit(tl.Evaluation(score=0.5))},
        {"each": lambda run, step: run.log(step // 2, {"by_epoch": step})},
        {"each": lambda run, step: (run.log(step, {"loss": 1.0}), run.emit(tl.Exposure(examples=step)))},
        {"each": lambda run, step: run.emit(tl.Evaluation(score=step))},
    ],
)
def test_no_habit_of_logging_makes_a_resumed_or_restarted_job_a_mismatch(habits, resume_from):
    job(range(7), **habits)
    job(range(resume_from or 0, 10), resume_from=resume_from, **habits)
    finding = audit(script=lambda: job(**habits))
    # A value that was logged once more, at the same step and cost, is as true as it was.
    only_repeats = resume_from and rows("runs", "from metrics where name = 'parameters'")
    was_seen_to_restart = rows("runs", "from rewinds")
    assert bool(was_seen_to_restart) == bool(not resume_from and rows("runs", "from metrics"))
    assert finding.verdict == ("exact" if only_repeats or was_seen_to_restart else "inconclusive")


def test_a_watched_job_that_began_again_without_saying_so_is_exact():
    train("runs", stop_at=5)
    with pytest.warns(UserWarning, match="repeating the steps from 0 on"):
        train("runs")
    assert audit().verdict == "exact"


@pytest.mark.leaf
def test_evaluations_with_no_step_outlast_a_resumption():
    for steps, resume_from in ((range(5), None), (range(5, 10), 5)):
        job(steps, lambda run, step: run.emit(tl.Evaluation(score=step)), resume_from=resume_from)
    assert len(rows("runs", "from lineage_evaluations")) == 10


def test_a_command_that_finds_its_own_checkpoint_is_told_so():
    saved = train("runs")
    finding = audit(script=lambda: train("runs", saved=saved))
    assert (finding.verdict, "resumed from step 10" in finding.detail) == ("not_replayable", True)


def test_a_score_cannot_be_moved_to_where_it_had_cost_less():
    def scoring_after(when):
        job(
            each=lambda run, step: (
                run.log(step, {"loss": 1.0}),
                step == when and run.emit(tl.Evaluation(score=0.9)),
            )
        )

    scoring_after(0)
    finding = audit(script=lambda: scoring_after(9))
    assert (finding.verdict, "after step 0, but the replay has it after step 9" in finding.detail) == (
        "inconclusive",
        True,
    )


def test_every_field_of_a_users_own_kind_is_compared():
    class Road(tl.Event, frozen=True, tag="team.road"):
        lanes: int

    job([9], lambda run, lanes: run.emit(Road(lanes)))
    assert audit(script=lambda: job([2], lambda run, lanes: run.emit(Road(lanes)))).verdict == "mismatch"


def test_only_the_trainers_own_summary_is_left_out_of_a_resumed_job():
    job()
    job(
        [10],
        lambda run, step: run.log(step, {"train_runtime": 1, "train_loss": 1, "accuracy": 0.99}),
        resume_from=10,
    )
    finding = audit(script=job)
    assert (finding.verdict, finding.event) == ("inconclusive", "scalars")


@pytest.mark.leaf
def test_diff_leaves_out_timers_and_says_so_but_compares_scores_with_such_words_in_their_names():
    for run_id in "abcd":
        name = "step_time" if run_id in "ab" else "time_series/mAP_s"
        job([0], lambda run, step, name=name: run.log(step, {name: ord(run.id)}), run_id=run_id)
    with pytest.warns(UserWarning, match="not compared: step_time"):
        assert tl.diff("runs", "a", "b") is None
    assert "time_series/mAP_s = 99.0" in tl.diff("runs", "c", "d").detail
