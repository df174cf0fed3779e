import json
import pickle
import signal
import tempfile

import pytest
import torch
from torch.utils.data import DataLoader

import trainledger as tl
from tests.jobs import audit_in_process

pl = pytest.importorskip("lightning.pytorch")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X = torch.arange(80.0).reshape(20, 4).cos()


class Tiny(pl.LightningModule):
    def __init__(self, lr=0.1, failing_batch=None):
        super().__init__()
        self.save_hyperparameters()
        self.net, self.losses = torch.nn.Linear(4, 1), []

    def training_step(self, batch, index):
        if index == self.hparams.failing_batch:
            raise RuntimeError("out of memory")
        loss = self.net(batch).square().mean()
        self.losses.append(loss.item())
        self.log("loss", loss)
        return loss

    def validation_step(self, batch, index):
        self.log("validation_loss", self.net(batch).square().mean())

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.hparams.lr)


def trainer(tmp_path, logger, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "log_every_n_steps": 1}
    return pl.Trainer(logger=logger, default_root_dir=tmp_path, accelerator="cpu", **quiet, **options)


def test_fitting_and_testing_make_one_run(tmp_path, ask):
    logger, model = pickle.loads(pickle.dumps(tl.LightningLogger(tmp_path / "runs", seed=3))), Tiny()
    fitter = trainer(tmp_path, logger, max_epochs=1, accumulate_grad_batches=2, num_sanity_val_steps=1)
    fitter.fit(model, DataLoader(X, 6), DataLoader(X[:7], 5))
    fitter.test(model, DataLoader(X[:3], 5), verbose=False)
    [(run_id, status, seed, config)] = ask("select run_id, status, seed, config from runs")
    assert (run_id, status, seed, json.loads(config)["lr"]) == (logger.version, "completed", 3, 0.1)
    assert ask("select n_data, n_forward, n_backward, n_updates from budget_lineage") == [(20, 35, 20, 2)]
    assert ask("select step, value from metrics where name = 'loss' order by 1") == list(
        enumerate(model.losses[1::2])
    )
    assert ask("select step from final_states") == [(2,)]


def test_resuming_from_a_checkpoint_loses_the_work_after_it(tmp_path, ask):
    keep = pl.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1)
    for path, callbacks in [(None, [keep]), (tmp_path / "step=4.ckpt", [])]:
        logger = tl.LightningLogger(tmp_path / "runs", run_id="job")
        trainer(tmp_path, logger, max_epochs=2, callbacks=callbacks).fit(
            Tiny(), DataLoader(X, 5), ckpt_path=path
        )
    assert ask("select n_updates from budget") == [(12,)]
    assert ask("select n_updates from budget_lineage") == [(8,)]


def test_an_exception_fails_the_run_with_its_reason(tmp_path, ask):
    with pytest.raises(RuntimeError):
        trainer(tmp_path, tl.LightningLogger(tmp_path / "runs"), max_epochs=1).fit(
            Tiny(0.1, 2), DataLoader(X, 5)
        )
    assert ask("select status, reason from runs") == [("failed", "RuntimeError: out of memory")]


def test_a_run_of_the_users_own_stays_open(tmp_path, run, ask):
    trainer(tmp_path, tl.LightningLogger(run), max_epochs=1).fit(Tiny(), DataLoader(X, 5))
    run.commit()
    assert ask("select status, n_updates from runs join budget using (run_id)") == [("running", 4)]


UPDATES = "select n_updates from budget union all select n_updates from budget_lineage"


def test_three_fits_with_one_logger_lose_nothing(tmp_path, ask):
    logger = tl.LightningLogger(tmp_path / "runs")
    for lr in (0.1, 0.2, 0.3):
        trainer(tmp_path, logger, max_epochs=1).fit(Tiny(lr), DataLoader(X, 5))
    assert ask(UPDATES) == [(12,), (12,)]
    assert ask("select step from metrics_lineage where name = 'loss' order by 1") == [
        (step,) for step in range(12)
    ]
    assert [json.loads(config)["lr"] for (config,) in ask("select config from attempts order by number")] == [
        0.1,
        0.2,
        0.3,
    ]


def test_a_search_for_the_rate_is_paid_for_and_the_rate_used_is_recorded(tmp_path, ask):
    model, fitter = Tiny(), trainer(tmp_path, tl.LightningLogger(tmp_path / "runs"), max_epochs=5)
    pl.tuner.Tuner(fitter).lr_find(model, DataLoader(X, 4), num_training=20, early_stop_threshold=None)
    fitter.fit(model, DataLoader(X, 4))
    assert (len(model.losses), ask(UPDATES)) == (45, [(45,), (45,)])
    [(config,)] = ask("select config from runs")
    assert json.loads(config)["lr"] == fitter.optimizers[0].param_groups[0]["lr"] != 0.1


def test_work_is_counted_without_logged_hyperparameters_and_after_slurms_signal(tmp_path, ask, monkeypatch):
    class Requeued(pl.Callback):
        def on_train_batch_end(self, fitter, module, outputs, batch, index):
            if index == 1:
                fitter._signal_connector._slurm_sigusr_handler_fn(signal.SIGUSR1, None)

    monkeypatch.setattr("lightning.pytorch.trainer.connectors.signal_connector.call", lambda *_: 0)
    fitter = trainer(
        tmp_path,
        tl.LightningLogger(tmp_path / "runs"),
        max_epochs=1,
        enable_autolog_hparams=False,
        callbacks=[Requeued()],
    )
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    fitter.fit(Tiny(), DataLoader(X, 5))
    assert ask("select status, n_attempts, n_data, n_updates from runs join budget using (run_id)") == [
        ("completed", 1, 20, 4)
    ]


class Duel(Tiny):
    def __init__(self):
        super().__init__()
        self.automatic_optimization, self.other = False, torch.nn.Linear(4, 1)

    def training_step(self, batch, index):
        for optimizer, net in zip(self.optimizers(), (self.net, self.other), strict=True):
            optimizer.zero_grad()
            self.manual_backward(loss := net(torch.nn.functional.dropout(batch)).square().mean())
            optimizer.step()
        self.log("loss", loss)

    def configure_optimizers(self):
        return [torch.optim.Adam(net.parameters()) for net in (self.net, self.other)]


def test_two_optimizers_resumed_log_each_step_once_and_keep_the_evaluation_before_the_checkpoint(
    tmp_path, ask
):
    keep = pl.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1)
    for path, callbacks in [(None, [keep]), (tmp_path / "step=10.ckpt", [])]:
        fitter = trainer(
            tmp_path,
            tl.LightningLogger(tmp_path / "runs", run_id="job"),
            max_epochs=2,
            callbacks=callbacks,
            num_sanity_val_steps=0,
        )
        fitter.fit(Duel(), DataLoader(X, 4), DataLoader(X[:3], 3), ckpt_path=path)
    assert ask("select step from metrics_lineage where name = 'loss' order by 1") == [
        (step,) for step in range(1, 20, 2)
    ]
    assert ask("select n_updates, n_eval, n_forward from budget_lineage") == [(20, 2, 40 + 6)]


def test_each_validation_is_an_evaluator_call_with_its_score(tmp_path, ask):
    trainer(tmp_path, tl.LightningLogger(tmp_path / "runs"), max_epochs=3).fit(
        Tiny(), DataLoader(X, 5), DataLoader(X[:7], 5)
    )
    assert ask("select n_eval from budget") == [(3,)]
    logged = ask(
        "select step, 'validation', 'loss', value from metrics where name = 'validation_loss' order by 1"
    )
    assert ask("select step, split, metric, score from evaluations order by 1") == logged


class Scheduled(Tiny):
    def training_step(self, batch, index):
        return super().training_step(torch.nn.functional.dropout(batch), index)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]


@pytest.mark.parametrize(("kind", "killed_at"), [(Scheduled, 5), (Scheduled, 7), (Duel, 17)])
def test_a_fit_that_keeps_states_resumes_in_the_same_bits_and_any_span_audits(tmp_path, ask, kind, killed_at):
    def fit(run_id="job", killed_at=None):
        class Kill(pl.Callback):
            def on_train_batch_end(self, fitter, *_):
                if killed_at and fitter.global_step >= killed_at:
                    raise RuntimeError("killed")

        torch.manual_seed(0)
        logger = tl.LightningLogger(
            tmp_path / "runs", run_id=run_id, resume=True, keep_every=2 if kind is Scheduled else 6
        )
        options = {"accumulate_grad_batches": 2} if kind is Scheduled else {}
        fitter = trainer(
            tmp_path, logger, max_epochs=3, callbacks=[Kill()], enable_checkpointing=False, **options
        )
        fitter.fit(kind(), DataLoader(X, 4, shuffle=True), DataLoader(X[:3], 3))

    fit("unbroken")
    with pytest.raises(RuntimeError, match="killed"):
        fit(killed_at=killed_at)
    fit()
    assert tl.diff(tmp_path / "runs", "job", "unbroken") is None
    assert ask("select max(resume_from) > 0 from attempts") == [(True,)]
    finding = audit_in_process(tmp_path / "runs", "job", fit, sample=99)
    assert (finding.verdict, "(100.0%)" in finding.detail) == ("exact", True), finding.detail


@pytest.mark.parametrize("checkpoint", [None, "best"])
def test_a_test_after_a_fit_audits_even_if_it_needs_an_earlier_checkpoint(tmp_path, checkpoint):
    """The best checkpoint is the first epoch's, so the audit must find that it has to begin earlier."""

    class Tested(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 1)

        def training_step(self, batch):
            return self.layer(batch).square().mean()

        def validation_step(self, batch):
            self.log("early", -self.training_step(batch))

        test_step = validation_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.05)

    def fit():
        torch.manual_seed(0)
        loader, module = DataLoader(torch.randn(12, 3), 4), Tested()
        logger = tl.LightningLogger(tmp_path / "runs", run_id="job", resume=True, keep_every=4)
        best = pl.callbacks.ModelCheckpoint(tempfile.mkdtemp(dir=tmp_path), monitor="early")
        fitter = trainer(tmp_path, logger, max_epochs=3, callbacks=[best])
        fitter.fit(module, loader, loader)
        fitter.test(module, loader, ckpt_path=checkpoint, verbose=False)

    fit()
    finding = audit_in_process(tmp_path / "runs", "job", fit, steps=(8, 9))
    assert finding.verdict == "exact", finding.detail
