"""What `watch` adds to a training step, with the recipe and the samples of the weights on.

A plain loop and a watched one take turns on one thread, so that both meet the same machine. They train the very same
tensors from the same start, since where a matrix lies in memory changes a step's time by a few percent. The last case
reads its data, so that every product of every step is counted as it comes.

Time is the whole process's CPU time. A watched turn ends with a commit, so it leaves no background work to the next.
A state is kept every 1,000 steps, and sampled after it. The total includes those, and the median turn does not.

Usage: python tools/bench/watch.py [STEPS [PART_OF_A_NAME]]
"""

import statistics
import sys
import tempfile
import time
from itertools import cycle, islice, pairwise

import torch
from torch import nn

import trainledger as tl
from trainledger.ledger.hooks.flops import uncounted

TURN_S, LEAST_TURNS = 0.2, 10
KEEP_EVERY = 1000


def dense(*widths):
    layers = [each for pair in pairwise(widths) for each in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def convolutional():
    layers = nn.Conv2d(3, 16, 7, 4), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 8))


def language():
    layer = nn.TransformerEncoderLayer(96, 4, 384, batch_first=True)
    layers = nn.Embedding(500, 96, padding_idx=0), nn.TransformerEncoder(layer, 2), nn.Linear(96, 8)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d((1, 8)), nn.Flatten())


class Routed(nn.Module):
    """Each example goes to one of four experts."""

    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(dense(784, 400, 400, 8) for _ in range(4))

    def forward(self, x):
        chosen, result = x[:, :4].argmax(1), x.new_zeros(len(x), 8)
        for number, expert in enumerate(self.experts):
            result[chosen == number] = expert(x[chosen == number])
        return result


CASES = {
    "784-100-100-8, batch 32": (lambda: dense(784, 100, 100, 8), lambda _: torch.rand(32, 784)),
    "784-800-800-8, batch 128": (lambda: dense(784, 800, 800, 8), lambda _: torch.rand(128, 784)),
    "transformer, 8 lengths": (language, lambda number: torch.randint(500, (8, 24 + number))),
    "two convolutions, 12 images of 128²": (convolutional, lambda _: torch.rand(12, 3, 128, 128)),
    "two convolutions, 256 images of 128²": (convolutional, lambda _: torch.rand(256, 3, 128, 128)),
    "four experts, batch 256": (Routed, lambda _: torch.rand(256, 784)),
}


def step_us(model, optimizer, batches, steps, finish=lambda: None) -> float:
    torch.manual_seed(0)
    started_s = time.process_time()
    for x, y in islice(batches, steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    finish()
    return (time.process_time() - started_s) / steps * 1e6


def measure(name, build, batch, least_steps: int) -> None:
    torch.manual_seed(0)
    models = build(), build()
    models[1].load_state_dict(models[0].state_dict(keep_vars=True), assign=True)
    start = {name: each.clone() for name, each in models[0].state_dict().items()}
    plain, watched = ((each, torch.optim.SGD(each.parameters(), lr=0.05)) for each in models)
    batches = [(x, torch.randint(8, (len(x),))) for x in map(batch, range(8))]
    step_us(*plain, batches, 8)
    steps = max(1, round(TURN_S * 1e6 / step_us(*plain, batches, 8)))

    def trained(*arguments):
        models[0].load_state_dict(start)
        return step_us(*arguments), [each.clone() for each in models[0].parameters()]

    with tempfile.TemporaryDirectory() as folder, tl.start_run(folder) as run:
        handle = tl.watch(run, *watched, keep_every=KEEP_EVERY)
        turn_batches = list(islice(cycle(batches), steps))
        sources = cycle(turn_batches), handle.batches(cycle(turn_batches))

        def turn():
            with uncounted():  # Or else the plain loop would be charged to the run, and slowed.
                plain_us, expected = trained(*plain, sources[0], steps)
            run.commit()
            watched_us, found = trained(*watched, sources[1], steps, run.commit)
            if not all(map(torch.equal, expected, found)):
                sys.exit("the watched loop ended with different weights")
            return plain_us, watched_us

        times = [turn() for _ in range(1 + max(LEAST_TURNS, -(-least_steps // steps)))][1:]
    low, middle, high = statistics.quantiles([ours / theirs - 1 for theirs, ours in times])
    plain_us = statistics.median(theirs for theirs, _ in times)
    total = sum(ours for _, ours in times) / sum(theirs for theirs, _ in times) - 1
    print(
        f"{name}: {plain_us / 1000:.2f} ms a step; watch adds {middle:.1%} (quartiles {low:.1%} and {high:.1%}), "
        f"or {middle * plain_us:.0f} µs; in total, with the kept states, {total:.1%}",
        flush=True,
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name, case in CASES.items():
        if all(part in name for part in sys.argv[2:]):
            measure(name, *case, int(sys.argv[1]) if len(sys.argv) > 1 else KEEP_EVERY)
