"""What the default `watch` adds to one step of a 784-100-100-8 network: batch 32, SGD, one thread.

Watched and plain loops take turns, so that both meet the same machine. Time is the whole process's CPU time.
A watched turn ends with a commit, so no background work is left for the plain turn to pay for.

Usage: python tools/bench/watch.py [TURNS]
"""

import statistics
import sys
import tempfile
import time

import torch
from torch import nn

import trainledger as tl

BATCH, BATCHES, STEPS_PER_TURN = 32, 250, 1000


def learner() -> tuple[nn.Module, torch.optim.Optimizer]:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(784, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, 8))
    return model, torch.optim.SGD(model.parameters(), lr=0.05)


def step_us(model, optimizer, batches, finish) -> float:
    started_s = time.process_time()
    for step in range(STEPS_PER_TURN):
        x, y = batches[step % BATCHES]
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    finish()
    return (time.process_time() - started_s) / STEPS_PER_TURN * 1e6


def main(turns: int) -> None:
    torch.set_num_threads(1)
    plain, watched = learner(), learner()
    batches = [(torch.rand(BATCH, 784), torch.randint(8, (BATCH,))) for _ in range(BATCHES)]
    with tempfile.TemporaryDirectory() as folder, tl.start_run(folder) as run:
        tl.watch(run, *watched)
        pairs = [
            (step_us(*plain, batches, lambda: None), step_us(*watched, batches, run.commit))
            for _ in range(turns + 1)
        ][1:]
    if not all(map(torch.equal, plain[0].parameters(), watched[0].parameters())):
        sys.exit("the watched loop ended with different weights")
    low, middle, high = statistics.quantiles([ours / theirs - 1 for theirs, ours in pairs])
    plain_us, watched_us = map(statistics.median, zip(*pairs, strict=True))
    print(f"plain {plain_us:.0f} µs a step, watched {watched_us:.0f} µs")
    print(f"watch adds {middle:.1%} (median of {turns} turns; quartiles {low:.1%} and {high:.1%})")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 30)
