"""Honest jobs in many shapes. Each can be killed, resumed and audited within the tests' own process."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import nn

import trainledger as tl
from tests.jobs import Stop
from trainledger._leaves import has_leaves

STEPS = 12
KEEP_EVERY = 3 if has_leaves() else None  # The core alone keeps no states, and audits these jobs whole.


@dataclass(frozen=True)
class Shape:
    """`loop` is `batches` or `carry`. A batch that is fetched ahead is carried if `prefetch` says so."""

    loop: str = "batches"
    prefetch: str | None = None
    accumulation: int = 1
    first_step: int = 0
    running_mean: bool = False
    best: bool = False
    timer: str | None = None
    timer_unit_s: float = 1e-9
    lr: float = 0.05

    @classmethod
    def drawn(cls, draw):
        loop = draw.choice(["batches", "carry"])
        return cls(
            loop,
            draw.choice([None, "carried", "forgotten"]),
            draw.choice([1, 2]),
            draw.choice([0, 1, 100_000]),
            draw.random() < 0.5,
            draw.random() < 0.5,
            draw.choice([None, "dt", "mfu", "test/accuracy", "x"]),
            draw.choice([1e-9, 60]),
        )

    def with_rate(self, lr):
        return replace(self, lr=lr)


def train(ledger, shape=Shape(), kill_at=None, delay_s=0.0, hook=lambda step, run, model: None):
    """The job seems to have begun `delay_s` earlier, as on a slower machine."""
    with torch.random.fork_rng(), suppress(Stop):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.2), nn.Linear(4, 1))
        optimizer, held_out = torch.optim.SGD(model.parameters(), shape.lr, 0.5), torch.randn(10, 3)
        began, mean, best, x, step = time.time() - delay_s, -1.0, 9.0, torch.randn(4, 3), 0
        with tl.start_run(ledger, run_id="job", method="sgd", resume=True, config={"lr": shape.lr}) as run:
            watched = tl.watch(run, model, optimizer, keep_every=KEEP_EVERY, step=shape.first_step)
            numbers = watched.batches(range(STEPS)) if shape.loop == "batches" else iter(int, 1)
            for number in numbers:
                if shape.loop == "batches":
                    step = number
                    if shape.prefetch == "carried":
                        x = watched.carry(x)
                elif shape.prefetch == "carried":
                    step, x = watched.carry(step, x)
                else:
                    step = watched.carry(step)
                hook(step, run, model)
                optimizer.zero_grad()
                for _ in range(shape.accumulation):
                    x = x if shape.prefetch else torch.randn(4, 3)
                    loss = (model.train()(x) - x[:, :1]).square().mean()
                    x = torch.randn(4, 3)
                    loss.backward()
                if step == kill_at:
                    raise Stop
                optimizer.step()
                mean, best = (
                    loss.item() if mean == -1 else 0.9 * mean + 0.1 * loss.item(),
                    min(best, loss.item()),
                )
                values = {"loss": loss} | {"mean": mean} if shape.running_mean else {"loss": loss}
                values |= {"best": best} if shape.best else {}
                values |= {shape.timer: (time.time() - began) // shape.timer_unit_s} if shape.timer else {}
                run.log(values)
                if step % 4 == 3:
                    with torch.no_grad():
                        error = (model.eval()(held_out) - held_out[:, :1]).abs()
                    run.emit(tl.Evaluation(score=(error < 0.7).sum().item() / 10, examples=10, split="val"))
                if (step := step + 1) == STEPS:
                    break
