import json
import pickle

import pytest
import torch
from torch.utils.data import DataLoader

import trainledger as tl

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
