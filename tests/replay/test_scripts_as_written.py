"""Audits of honest jobs with averages, best scores, trainers and readings of the machine, and of their forgeries."""

from functools import partial

import pytest
import torch

import trainledger as tl
from tests.forging import drop_rows, forge, set_value
from tests.jobs import as_if_on_a_gpu, audit_in_process
from tests.replay.scripts_as_written import while_loop, with_lightning, with_trainer

pytestmark = [pytest.mark.leaf, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(autouse=True)
def _own_folder_and_generator(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with torch.random.fork_rng():
        yield


def audit_on_a_gpu(script, edit=None):
    with as_if_on_a_gpu():
        script("runs")
    if edit:
        assert forge("runs", "forged", edit)
    return audit_in_process("forged" if edit else "runs", "job", script)


@pytest.mark.parametrize(
    ("has", "steps", "unconfirmed"),
    [
        (("ema", "two optimizers"), 6, set()),
        (("unkept ema", "unseeded"), 6, {"val", "the initial state"}),
        (("best", "reload"), 8, {"val", "the last value of test"}),
    ],
)
def test_a_score_is_held_only_to_a_state_that_decides_it(has, steps, unconfirmed):
    finding = audit_on_a_gpu(partial(while_loop, steps=steps, has=has))
    assert (finding.verdict, set(finding.not_confirmed)) == ("consistent", unconfirmed), finding.detail


def test_a_batch_that_is_not_kept_accuses_nobody():
    finding = audit_on_a_gpu(partial(while_loop, steps=8, has=("forgotten batch",)))
    assert (finding.verdict, "state that it does not save" in finding.detail) == ("inconclusive", True)


def no_flops(tag, batch):
    return set_value("backward", "flops", 0)(tag, set_value("forward", "flops", 0)(tag, batch))


@pytest.mark.parametrize(
    ("edit", "verdict", "words"),
    [
        (no_flops, "inconclusive", "the ledger has 0 FLOPs"),
        (drop_rows("scalars", lambda row: row["step"] > 4), "inconclusive", "the replay has val"),
        (drop_rows("weight_sample", lambda row: row["step"] > 4), "inconclusive", "no samples"),
        (
            set_value("weight_sample", "values", "AAAAAA==", lambda row: row["step"] == 2),
            "mismatch",
            "other tensors",
        ),
    ],
)
def test_what_a_ledger_leaves_out_is_missed(edit, verdict, words):
    finding = audit_on_a_gpu(partial(while_loop, steps=8), edit)
    assert (finding.verdict, words in finding.detail) == (verdict, True), finding.detail


def test_a_script_for_cuda_under_exact_arithmetic_is_exact_but_for_what_it_reads_of_its_machine():
    def script(ledger="unused", kill_at=None):
        with tl.exact():
            while_loop(ledger, kill_at, steps=6, has=("memory", "config"))

    with as_if_on_a_gpu():
        script("runs", kill_at=5)
    finding = audit_on_a_gpu(script)
    assert finding.verdict == "exact", finding.detail
    assert "gpu bytes" in finding.not_confirmed


@pytest.mark.parametrize(
    "script",
    [partial(with_trainer, bf16=True), partial(with_lightning, accelerator="gpu", precision="bf16-mixed")],
)
def test_the_dropout_of_a_model_that_a_trainer_moved_to_the_gpu_counts_as_noise(script):
    finding = audit_on_a_gpu(partial(script, epochs=1, dropout=0.5))
    assert (finding.verdict, "dropout that was drawn on a GPU" in finding.detail) == ("inconclusive", True)


def test_a_trainer_that_was_killed_resumed_and_run_again_is_exact():
    for kill_at in (5, None, None):
        with_trainer("runs", kill_at, epochs=1)
    finding = audit_in_process("runs", "job", partial(with_trainer, epochs=1))
    assert finding.verdict == "exact", finding.detail
    assert "eval_runtime" in finding.not_confirmed
    assert not any("loss" in name for name in finding.not_confirmed)


def test_a_state_in_the_first_epoch_of_an_extension_gives_its_batches_again():
    script = partial(with_lightning, accelerator="cpu")
    script("runs", epochs=1)
    script("runs", epochs=2)
    assert audit_in_process("runs", "job", script, steps=(8, 12)).verdict == "exact"
