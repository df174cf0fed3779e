"""A seeded matrix of jobs, each stopped by a signal at a random step and resumed. `make test-resuming` runs it.

A job is `exact` if it ends in the bits of the job that was never stopped, and `told` if it does not and both the
user and the ledger were told. Anything else fails. Every process is forked from this one, to import torch once.
"""

import argparse
import hashlib
import importlib
import itertools
import logging
import os
import random
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import torch
import torch._dynamo
import torch.distributed as dist
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.optim.swa_utils import AveragedModel, get_ema_avg_fn, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, DistributedSampler

import trainledger as tl
from trainledger.ledger.store.reader import Ledger

KINDS = "plain", "lightning.pytorch", "pytorch_lightning", "transformers", "accelerate", "ddp2", "ddp3"
EPOCHS, BATCHES, KEEP_EVERY = 3, 8, 5


class Job(NamedTuple):
    kind: str
    signal: signal.Signals
    ema: bool
    scheduler: bool
    workers: str
    accumulation: int
    stop_step: int
    pause_s: float

    @property
    def ranks(self):
        return int(self.kind[3:]) if self.kind.startswith("ddp") else 1

    @property
    def loading(self):
        return {
            "num_workers": int(self.workers != "none"),
            "persistent_workers": self.workers == "persistent",
        }


def draw(kind, number, rng):
    accumulation = rng.choice([1, 2])
    stop_step = rng.randrange(1, EPOCHS * BATCHES // accumulation)
    workers = rng.choices(["none", "fresh", "persistent"], [5, 4, 1])[0]
    stop = (signal.SIGKILL, signal.SIGTERM)[number % 2]
    pause_s = rng.choice([0, 0.5, 0.5])  # Without a pause, the last events and states are not yet on disk.
    return Job(kind, stop, rng.random() < 0.6, rng.random() < 0.6, workers, accumulation, stop_step, pause_s)


class Noisy(torch.utils.data.Dataset):
    def __init__(self, job):
        self.x = torch.randn(4 * BATCHES * job.ranks, 8)

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return {"x": self.x[index] + torch.rand(8) / 10}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(8, 32), nn.Dropout(0.2), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)
        )
        self.scale = nn.Parameter(torch.ones(32))  # Its gradient is ready neither first nor last.

    def forward(self, x):
        hidden = self.layers[:3](x) * self.scale
        return {"loss": (self.layers[3:](hidden) - x[:, :1]).square().mean()}


def by_hand(job, folder, options):
    net, data = Net(), Noisy(job)
    sampler = DistributedSampler(data) if job.ranks > 1 else None
    loader = DataLoader(data, 4, shuffle=not sampler, sampler=sampler, **job.loading)
    model = nn.parallel.DistributedDataParallel(net) if sampler else net
    optimizer = torch.optim.AdamW(net.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 30) if job.scheduler else None
    ema = AveragedModel(net, multi_avg_fn=get_ema_multi_avg_fn(0.9)) if job.ema else None
    if job.kind == "accelerate":
        from accelerate import Accelerator, DataLoaderConfiguration

        seeded = DataLoaderConfiguration(use_seedable_sampler=job.stop_step % 2 == 0)
        prepared = Accelerator(cpu=True, dataloader_config=seeded).prepare(
            model, optimizer, loader, scheduler
        )
        model, optimizer, loader, scheduler = prepared
    also = {name: each for name, each in {"scheduler": scheduler, "ema": ema}.items() if each is not None}
    with tl.start_run(folder / "runs", **options) as run:
        watched = tl.watch(run, model, optimizer, keep_every=KEEP_EVERY, also=also)
        for epoch in range(EPOCHS):
            if sampler:
                sampler.set_epoch(epoch)
            for number, batch in watched.enumerate(loader):
                model(**batch)["loss"].backward()
                if (number + 1) % job.accumulation == 0:
                    optimizer.step()
                    optimizer.zero_grad()
                    if scheduler:
                        scheduler.step()
                    if ema:
                        ema.update_parameters(net)
    return [net, *filter(None, [ema])]


def under_lightning(job, folder, options):
    pl = importlib.import_module(job.kind)

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def training_step(self, batch):
            return self.net(**batch)["loss"]

        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.parameters(), 0.01)
            return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)] * job.scheduler

    module = Module()
    pl.Trainer(
        logger=tl.LightningLogger(folder / "runs", keep_every=KEEP_EVERY, **options),
        callbacks=[pl.callbacks.WeightAveraging(avg_fn=get_ema_avg_fn(0.9))] * job.ema,
        max_epochs=EPOCHS,
        accumulate_grad_batches=job.accumulation,
        accelerator="cpu",
        **dict.fromkeys(["enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False),
    ).fit(module, DataLoader(Noisy(job), 4, shuffle=True, **job.loading))
    return [module]


def under_transformers(job, folder, options):
    import transformers

    net, data = Net(), Noisy(job)
    ema = AveragedModel(net, multi_avg_fn=get_ema_multi_avg_fn(0.9))

    class Average(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            ema.update_parameters(net)

    arguments = transformers.TrainingArguments(
        folder / "out",
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=job.accumulation,
        lr_scheduler_type="cosine" if job.scheduler else "constant",
        **{f"dataloader_{name}": value for name, value in job.loading.items()},
        **{
            "learning_rate": 0.01,
            "save_strategy": "no",
            "report_to": [],
            "use_cpu": True,
            "disable_tqdm": True,
        },
    )
    ledger = tl.TrainerCallback(
        folder / "runs", keep_every=KEEP_EVERY, also={"ema": ema} if job.ema else None, **options
    )
    transformers.Trainer(
        net, arguments, train_dataset=data, callbacks=[ledger, *[Average()] * job.ema]
    ).train()
    return [net, *[ema] * job.ema]


def run_rank(job, folder, attempt, rank):
    steps = itertools.count(1)

    def stop(*_):
        if next(steps) == job.stop_step:
            time.sleep(job.pause_s)
            os.kill(os.getpid(), job.signal)

    if attempt == "stopped":
        register_optimizer_step_post_hook(stop)
    if job.ranks > 1:
        dist.init_process_group("gloo", f"file://{folder}/{attempt}.store", rank=rank, world_size=job.ranks)
    torch.manual_seed(0)
    train = (
        under_lightning
        if "lightning" in job.kind
        else under_transformers
        if job.kind == KINDS[3]
        else by_hand
    )
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        models = train(
            job, folder, {"run_id": "unbroken" if attempt == "unbroken" else "job", "resume": True}
        )
    weights = b"".join(each.detach().numpy().tobytes() for model in models for each in model.parameters())
    (folder / f"{attempt}-{rank}.bits").write_text(hashlib.sha256(weights).hexdigest())
    if any("an uninterrupted job's" in str(each.message) for each in said):
        (folder / f"{attempt}.told").touch()
    if job.ranks > 1:
        dist.barrier()


def in_child(log, work, *arguments):
    sys.stdout.flush()
    if pid := os.fork():
        return pid
    status = 1
    try:
        for stream in (1, 2):
            os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
        signal.alarm(120)
        work(*arguments)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def outcome(job, folder):
    for attempt in ("unbroken", "stopped", "resumed"):
        pids = [in_child(folder / "log", run_rank, job, folder, attempt, rank) for rank in range(job.ranks)]
        statuses = [os.waitpid(pid, 0)[1] for pid in pids]
        if any(statuses) != (attempt == "stopped"):
            return f"FAILED as {attempt}: {(folder / 'log').read_text()[-2000:]}"
    in_child(folder / "log", judge, folder)
    os.wait()
    return (folder / "outcome").read_text()


def judge(folder):
    unbroken, resumed = (
        [each.read_text() for each in sorted(folder.glob(f"{name}-*"))] for name in ("unbroken", "resumed")
    )
    checks = Ledger(folder / "runs").table("resumption")["outcome"].to_pylist()
    if unbroken == resumed:
        found = "FALSELY TOLD" if "departed" in checks else "exact"
    else:
        found = "told" if "departed" in checks and (folder / "resumed.told").exists() else "SILENT"
    (folder / "outcome").write_text(f"{found} (recorded: {', '.join(sorted(set(checks))) or 'began again'})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", default=KINDS, choices=KINDS)
    parser.add_argument("--each", type=int, default=8, help="jobs of each kind")
    parser.add_argument("--seed", type=int, default=0)
    options, counts = parser.parse_args(), Counter()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    importlib.import_module("trainledger.ledger.hooks.watch")
    for place, kind in enumerate(options.kinds):
        if kind in KINDS[1:5]:
            getattr(importlib.import_module(kind), "Trainer", None)
        for number in range(options.each):
            job = draw(kind, place + number, random.Random(f"{options.seed} {kind} {number}"))
            with tempfile.TemporaryDirectory() as folder:
                found = outcome(job, Path(folder))
            counts[found.split()[0]] += 1
            print(
                *(f"{name}={getattr(value, 'name', value)}" for name, value in job._asdict().items()), found
            )
    print(", ".join(f"{count} {name}" for name, count in sorted(counts.items())))
    return bool(counts.keys() - {"exact", "told"})


if __name__ == "__main__":
    sys.exit(main())
