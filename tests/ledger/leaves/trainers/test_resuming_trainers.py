"""A trainer's job keeps all that its own checkpoint would, and shuts down in its own way."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import trainledger as tl
from tests.building import rows
from tests.jobs import Stop

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
X = torch.arange(80.0).reshape(20, 4).cos()


def fit(pl, folder, *, epochs=3, at_step=None, target=None, more=(), **start):
    """Returns all that the fit leaves behind. `at_step` is a step, and what to call after it."""
    import torchmetrics

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.seen, self.mean = torch.nn.Linear(4, 1), 0, torchmetrics.MeanMetric()

        def training_step(self, batch):
            self.seen += len(batch)
            loss = self.net(batch).square().mean()
            self.mean(loss.detach())
            self.log("loss", loss, on_step=False, on_epoch=True)
            self.log("mean", self.mean, on_step=False, on_epoch=True)
            return loss

        def on_train_batch_end(self, *_):
            if at_step and self.global_step == at_step[0]:
                at_step[1]()

        def on_save_checkpoint(self, checkpoint):
            checkpoint["seen"] = self.seen

        def on_load_checkpoint(self, checkpoint):
            self.seen = checkpoint["seen"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.05, momentum=0.5)

    torch.manual_seed(0)
    module, best = Module(), pl.callbacks.ModelCheckpoint(folder / "best", monitor="loss", mode="max")
    average = pl.callbacks.WeightAveraging(avg_fn=torch.optim.swa_utils.get_ema_avg_fn(0.9))
    start = {} if target else {"run_id": "job", "resume": True} | start
    trainer = pl.Trainer(
        logger=tl.LightningLogger(target or folder / "runs", keep_every=4, **start),
        callbacks=[average, best, *more],
        max_epochs=epochs,
        accelerator="cpu",
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    with suppress(Stop):
        trainer.fit(module, DataLoader(X, 4, shuffle=True))
    return module.net.weight.tolist(), module.seen, Path(best.best_model_path).name


def stop():
    raise Stop


def logged(folder):
    return rows(folder / "runs", "select step, name, value from metrics_lineage order by all")


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_lightning_keeps_its_average_its_hooks_its_means_and_its_best_checkpoint(tmp_path, package):
    pl = pytest.importorskip(package)
    unbroken = fit(pl, tmp_path / "unbroken")
    fit(pl, tmp_path / "killed", at_step=(14, stop))
    assert fit(pl, tmp_path / "killed") == unbroken
    assert unbroken[1:] == (60, "epoch=0-step=5.ckpt")
    assert logged(tmp_path / "killed") == logged(tmp_path / "unbroken")
    assert rows(tmp_path / "killed/runs", "select step, outcome from resumptions") == [
        {"step": 12, "outcome": "exact"}
    ]


def test_a_finished_fit_is_run_again_extended_and_forked(tmp_path):
    pl = pytest.importorskip("lightning.pytorch")
    unbroken, short = fit(pl, tmp_path / "unbroken"), fit(pl, tmp_path, epochs=2)
    assert (fit(pl, tmp_path, epochs=2), fit(pl, tmp_path)) == (short, unbroken)
    assert rows(tmp_path / "runs", "select n_updates from budget") == [{"n_updates": 15}]
    assert fit(pl, tmp_path, run_id="fork", fork="job@8")[:2] == unbroken[:2]


@pytest.mark.parametrize("is_open", [False, True])
def test_lightning_saves_on_sigterm_and_the_run_is_terminated(tmp_path, is_open):
    pl, handler = pytest.importorskip("lightning.pytorch"), signal.getsignal(signal.SIGTERM)
    run = tl.start_run(tmp_path / "runs") if is_open else None
    with pytest.raises(SystemExit):
        fit(
            pl,
            tmp_path,
            target=run,
            more=[pl.callbacks.OnExceptionCheckpoint(tmp_path)],
            at_step=(3, lambda: os.kill(os.getpid(), signal.SIGTERM)),
        )
    if run:
        run.close()
    assert (tmp_path / "on_exception.ckpt").exists()
    assert rows(tmp_path / "runs", "select status from runs") == [{"status": "terminated"}]
    assert signal.getsignal(signal.SIGTERM) == handler


def train(folder, *, steps=10, at_step=None, target=None, start=(), **arguments):
    transformers = pytest.importorskip("transformers")

    class Net(torch.nn.Linear):
        def forward(self, x, labels):
            return {"loss": (super().forward(x)[:, 0] - labels).square().mean()}

    class AtStep(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if at_step and state.global_step == at_step[0]:
                at_step[1](trainer)

    torch.manual_seed(0)
    net, data = Net(4, 1), [{"x": x, "labels": x[0]} for x in X]
    start = {} if target else {"run_id": "job", "resume": True, **dict(start)}
    quiet = {"report_to": [], "use_cpu": True, "disable_tqdm": True, "per_device_train_batch_size": 4}
    arguments = transformers.TrainingArguments(
        folder / "out", max_steps=steps, learning_rate=0.05, **quiet, **arguments
    )
    callbacks = [tl.TrainerCallback(target or folder / "runs", keep_every=4, **start), AtStep()]
    trainer = transformers.Trainer(net, arguments, train_dataset=data, eval_dataset=data, callbacks=callbacks)
    with suppress(Stop):
        trainer.train()
    return net.weight.tolist(), [
        (entry["step"], entry.get("eval_loss")) for entry in trainer.state.log_history
    ]


def test_the_trainer_keeps_its_history_and_its_best_model(tmp_path):
    best = {"eval_strategy": "steps", "eval_steps": 3, "save_steps": 3, "load_best_model_at_end": True}
    best |= {"metric_for_best_model": "loss", "greater_is_better": True}
    unbroken = train(tmp_path / "unbroken", **best)
    train(tmp_path, at_step=(9, lambda _: stop()), **best)
    assert train(tmp_path, **best) == unbroken
    assert unbroken[0] != train(tmp_path / "last")[0]


def test_a_finished_trainer_is_extended_and_forked(tmp_path):
    flat = {"lr_scheduler_type": "constant", "save_strategy": "no"}
    unbroken, _ = train(tmp_path / "unbroken", **flat)
    train(tmp_path, steps=7, **flat)
    assert train(tmp_path, **flat)[0] == unbroken
    assert rows(tmp_path / "runs", "select n_updates from budget") == [{"n_updates": 10}]
    assert train(tmp_path, start={"run_id": "fork", "fork": "job@4"}, **flat)[0] == unbroken


def test_a_trainer_that_saves_on_sigterm_is_terminated(tmp_path):
    def preempt(trainer):
        (saver,) = (
            each.jit_manager for each in trainer.callback_handler.callbacks if hasattr(each, "jit_manager")
        )
        saver.kill_wait = 0
        os.kill(os.getpid(), signal.SIGTERM)

    handler = signal.getsignal(signal.SIGTERM)
    with tl.start_run(tmp_path / "runs") as run:
        train(tmp_path, steps=10_000, at_step=(3, preempt), target=run, enable_jit_checkpoint=True)
    assert list((tmp_path / "out").glob("checkpoint-*"))
    assert rows(tmp_path / "runs", "select status from runs") == [{"status": "terminated"}]
    assert signal.getsignal(signal.SIGTERM) == handler
