"""One of two gloo ranks. It runs the jobs that it is given, one after another, so that torch loads only once.

Usage: ranks.py FOLDER RANK JOB...
"""

import contextlib
import os
import sys

import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, DistributedSampler

import trainledger as tl

FOLDER, RANK = sys.argv[1], int(sys.argv[2])
LEDGER, X = f"{FOLDER}/runs", torch.arange(80.0).reshape(20, 4).cos()


def padded():
    torch.manual_seed(RANK)
    model = nn.parallel.DistributedDataParallel(nn.Linear(1, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    with tl.start_run(LEDGER, run_id="both") as run:
        handle = tl.watch(run, model, optimizer)
        for ids in DataLoader(range(21), 4, sampler=DistributedSampler(range(21))):
            handle.example_ids(ids)
            optimizer.zero_grad()
            model(ids.float()[:, None]).square().mean().backward()
            optimizer.step()
    if RANK == 0:
        tl.start_run(LEDGER, run_id="lonely").close()


def kept(run_id="kept", killed_at=None):
    torch.manual_seed(RANK)
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1))
    )
    optimizer, sampler = torch.optim.Adam(model.parameters()), DistributedSampler(X)
    with contextlib.suppress(InterruptedError), tl.start_run(LEDGER, run_id=run_id, resume=True) as run:
        watched = tl.watch(run, model, optimizer, keep_every=3)
        for epoch in range(2):
            sampler.set_epoch(epoch)
            for x in watched.batches(DataLoader(X, 2, sampler=sampler)):
                if watched.step == killed_at:
                    raise InterruptedError
                optimizer.zero_grad()
                model(x).square().mean().backward()
                optimizer.step()
    distributed.barrier()


def resumed():
    kept("unbroken")
    kept(killed_at=7)
    kept()


def sharded():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(0)
    model, mesh = nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 2)), init_device_mesh("cpu", (2,))
    for module in (model[0], model):
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.Adam(model.parameters())
    with tl.start_run(LEDGER, run_id="sharded") as run:
        tl.watch(run, model, optimizer, checkpoint_every=1)
        for x in X[RANK::2].split(5):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()


def transformers():
    import transformers

    torch.manual_seed(0)
    data = [{"input_ids": ids, "labels": ids} for ids in torch.arange(120).reshape(20, 6) % 17]
    config = transformers.GPT2Config(vocab_size=17, n_positions=6, n_embd=8, n_layer=1, n_head=1)
    quiet = {
        "report_to": "none",
        "disable_tqdm": True,
        "save_strategy": "no",
        "use_cpu": True,
        "ddp_backend": "gloo",
    }
    arguments = transformers.TrainingArguments(
        f"{FOLDER}/out", num_train_epochs=2, per_device_train_batch_size=5, eval_strategy="epoch", **quiet
    )
    for _ in range(2):  # The second finds the job finished, and trains no further.
        callback = tl.TrainerCallback(LEDGER, run_id="transformers", resume=True, keep_every=3)
        transformers.Trainer(
            transformers.GPT2LMHeadModel(config),
            arguments,
            train_dataset=data,
            eval_dataset=data[:4],
            callbacks=[callback],
        ).train()
        distributed.barrier()


def lightning():
    import lightning.pytorch as pl

    class Tiny(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = nn.Linear(4, 1)

        def training_step(self, batch, index):
            return self.net(nn.functional.dropout(batch)).square().mean()

        def validation_step(self, batch, index):
            self.log("val_loss", self.net(batch).square().mean(), sync_dist=True)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}
    for _ in range(2):
        logger = tl.LightningLogger(LEDGER, run_id="lightning", resume=True, keep_every=3)
        trainer = pl.Trainer(
            logger=logger, accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, **quiet
        )
        trainer.fit(Tiny(), DataLoader(X, 5), DataLoader(X[:4], 2))
        distributed.barrier()


os.environ.update(
    RANK=str(RANK),
    LOCAL_RANK=str(RANK),
    WORLD_SIZE="2",
    LOCAL_WORLD_SIZE="2",
    MASTER_ADDR="127.0.0.1",
    MASTER_PORT="1",
)
distributed.init_process_group(
    "gloo", init_method=f"file://{FOLDER}/meeting-{os.getppid()}-{sys.argv[3]}", rank=RANK, world_size=2
)
for job in sys.argv[3:]:
    globals()[job]()
distributed.destroy_process_group()
