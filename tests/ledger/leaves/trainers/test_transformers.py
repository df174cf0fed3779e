import importlib
import json
import sys

import pytest
import torch

import trainledger as tl
from tests.jobs import audit_in_process
from trainledger.ledger.messages.errors import BadInput

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DATA = [{"input_ids": ids, "labels": ids} for ids in torch.arange(120).reshape(20, 6) % 17]


def trainer(tmp_path, *callbacks, lora=False, collator=None, **changes):
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=17, n_positions=6, n_embd=8, n_layer=1, n_head=1)
    settings = {
        "num_train_epochs": 1,
        "per_device_train_batch_size": 3,
        "gradient_accumulation_steps": 2,
        "logging_steps": 1,
        "eval_strategy": "epoch",
        "save_steps": 3,
        "report_to": "none",
        "use_cpu": True,
        "disable_tqdm": True,
        "hub_token": "not-for-the-ledger",
    }
    arguments = transformers.TrainingArguments(tmp_path / "out", **settings | changes)
    model = transformers.GPT2LMHeadModel(config)
    if lora:
        peft = pytest.importorskip("peft")
        model = peft.get_peft_model(model, peft.LoraConfig(r=2, lora_dropout=0.1, task_type="CAUSAL_LM"))
    return transformers.Trainer(
        model, arguments, collator, train_dataset=DATA, eval_dataset=DATA[:5], callbacks=list(callbacks)
    )


def test_training_evaluating_and_resuming_make_one_run(tmp_path, ask):
    first = trainer(tmp_path, tl.TrainerCallback(tmp_path / "runs", run_id="job"))
    first.train()
    first.evaluate(metric_key_prefix="later")
    assert ask("select n_data, n_forward, n_backward, n_updates from budget") == [(20, 25, 20, 4)]
    losses = [entry["loss"] for entry in first.state.log_history if "loss" in entry]
    assert ask("select step, value from metrics where name = 'loss' order by 1") == list(enumerate(losses))
    assert ask("select step from metrics where name = 'later_loss'") == [(3,)]
    [(status, config)] = ask("select status, config from runs")
    assert (status, json.loads(config)["model"]["n_embd"]) == ("completed", 8)
    assert "not-for-the-ledger" not in config
    [uninterrupted] = ask("select digest, step from final_states")

    second = trainer(tmp_path, tl.TrainerCallback(tmp_path / "runs", run_id="job"))
    second.train(resume_from_checkpoint=str(tmp_path / "out" / "checkpoint-3"))
    assert ask("select n_data, n_updates from budget") == [(22, 5)]
    assert ask("select n_data, n_updates from budget_lineage") == [(20, 4)]
    assert ask("select digest, step from final_states") == [uninterrupted]


@pytest.mark.parametrize(
    "extra, module", [("transformers", "transformers"), ("lightning", "lightning.pytorch")]
)
def test_a_missing_extra_gives_the_install_command(monkeypatch, extra, module):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, f"trainledger.ledger.leaves.trainers.{extra}", raising=False)
    with pytest.raises(BadInput, match=rf'pip install ".\[{extra}\]"'):
        importlib.import_module(f"trainledger.ledger.leaves.trainers.{extra}")


def test_evaluations_and_predictions_are_evaluator_calls_with_their_scores(tmp_path, ask):
    one = trainer(tmp_path, tl.TrainerCallback(tmp_path / "runs"), num_train_epochs=3)
    one.train()
    losses = [entry["eval_loss"] for entry in one.state.log_history if "eval_loss" in entry]
    assert ask("select n_eval, n_tokens from budget") == [(3, 3 * 20 * 6)]
    assert ask("select step, score from evaluations order by 1") == list(zip((3, 7, 11), losses, strict=True))
    loss = one.predict(DATA[:4]).metrics["test_loss"]
    assert ask("select value from metrics where name = 'test_loss'") == [(loss,)]
    assert ask("select metric, score from evaluations where split = 'test'") == [("loss", loss)]
    assert ask("select status from runs") == [("completed",)]


def test_the_name_seed_and_adapter_are_recorded(tmp_path, ask):
    trainer(tmp_path, tl.TrainerCallback(tmp_path / "runs"), lora=True, run_name="mine", seed=7).train()
    [(name, seed, config, libraries)] = ask(
        "select name, seed, config, libraries from runs join numerics using (run_id)"
    )
    assert (name, seed, json.loads(config)["peft"]["default"]["r"]) == ("mine", 7, 2)
    assert json.loads(libraries)["peft"] == sys.modules["peft"].__version__


class Kill(transformers.TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step == self.step:
            raise RuntimeError("killed")


def test_a_resumption_from_the_trainers_own_checkpoint_keeps_the_evaluation_before_it_and_audits(
    tmp_path, ask
):
    def train(*callbacks, checkpoint=None):
        callback = tl.TrainerCallback(tmp_path / "runs", run_id="job")
        options = {"num_train_epochs": 2, "logging_steps": 2, "eval_strategy": "steps", "eval_steps": 3}
        try:
            trainer(tmp_path, callback, *callbacks, **options).train(resume_from_checkpoint=checkpoint)
        except RuntimeError:
            callback._run.finish("failed")

    train(Kill(5))
    train(checkpoint=str(tmp_path / "out/checkpoint-3"))
    assert ask("select n_eval, n_forward - n_data from budget_lineage") == [(3, 15)]
    finding = audit_in_process(tmp_path / "runs", "job", train)
    assert (finding.verdict, "restart a running mean" in finding.detail) == ("inconclusive", True)
    finding = audit_in_process(tmp_path / "runs", "job", train, ignore=["loss", "train_loss"])
    assert (finding.verdict, "loss" in finding.not_confirmed) == ("exact", True), finding.detail


def masking(examples):
    """It draws for each batch, as a masked language model's collator does."""
    ids = torch.stack([each["input_ids"] for each in examples])
    return {"input_ids": ids * (torch.rand(ids.shape) > 0.2), "labels": ids}


@pytest.mark.leaf
def test_lora_under_exact_arithmetic_resumes_in_the_same_bits_and_any_span_audits(tmp_path, ask):
    def train(*callbacks, run_id="job"):
        with tl.exact(), tl.start_run(tmp_path / "runs", run_id=run_id, resume=True) as run:
            options = {"num_train_epochs": 2, "logging_steps": 3, "save_strategy": "no"}
            trainer(
                tmp_path,
                tl.TrainerCallback(run, keep_every=2),
                *callbacks,
                lora=True,
                collator=masking,
                **options,
            ).train()

    train(run_id="unbroken")
    for step in (3, 5):
        with pytest.raises(RuntimeError, match="killed"):
            train(Kill(step))
    train()
    assert tl.diff(tmp_path / "runs", "job", "unbroken") is None
    assert ask("select n_updates from budget where run_id = 'job'") == [(10,)]
    assert ask("select count(distinct digest) from checkpoints where kept and part like '%wte.weight'") == [
        (1,)
    ]
    finding = audit_in_process(tmp_path / "runs", "job", train, sample=99)
    assert (finding.verdict, "(100.0%)" in finding.detail) == ("exact", True), finding.detail
