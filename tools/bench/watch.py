"""What `watch` adds to a training step, with the recipe and the samples of the weights on.

A plain loop, one with empty hooks and a watched one take turns on one thread, so that all meet the same machine. They
train the very same tensors from the same start, since where a matrix lies in memory changes a step's time by a few
percent. The last case reads its data, so that every product of every step is counted as it comes.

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

TURN_S, LEAST_TURNS = 0.2, 30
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


def with_empty_hooks(model, optimizer) -> None:
    """The least that a tool can do to see each call, backward pass and update."""

    def nothing(*_):
        pass

    model.register_forward_pre_hook(nothing, with_kwargs=True)
    model.register_forward_hook(
        lambda *call: call[-1].grad_fn.register_prehook(nothing) and None, with_kwargs=True
    )
    optimizer.register_step_pre_hook(nothing)
    optimizer.register_step_post_hook(nothing)


def measure(name, build, batch, least_steps: int) -> None:
    torch.manual_seed(0)
    first, *others = build(), build(), build()
    for each in others:
        each.load_state_dict(first.state_dict(keep_vars=True), assign=True)
    start = {name: each.clone() for name, each in first.state_dict().items()}
    plain, hooked, watched = (
        (each, torch.optim.SGD(each.parameters(), lr=0.05)) for each in (first, *others)
    )
    with_empty_hooks(*hooked)
    batches = [(x, torch.randint(8, (len(x),))) for x in map(batch, range(8))]
    step_us(*plain, batches, 8)
    steps = max(1, round(TURN_S * 1e6 / step_us(*plain, batches, 8)))
    batches = list(islice(cycle(batches), steps))

    def trained(*arguments):
        first.load_state_dict(start)
        return step_us(*arguments), [each.clone() for each in first.parameters()]

    with tempfile.TemporaryDirectory() as folder, tl.start_run(folder) as run:
        watched_batches = tl.watch(run, *watched, keep_every=KEEP_EVERY).batches(cycle(batches))

        def turn():
            with uncounted():  # Or else these loops would be charged to the run, and slowed.
                hooked_us, _ = trained(*hooked, batches, steps)
                run.commit()  # So that none falls due in the turns that follow.
                plain_us, expected = trained(*plain, batches, steps)
            run.commit()
            watched_us, found = trained(*watched, watched_batches, steps, run.commit)
            if not all(map(torch.equal, expected, found)):
                sys.exit("the watched loop ended with different weights")
            return plain_us, hooked_us, watched_us

        turns = [turn() for _ in range(1 + max(LEAST_TURNS, -(-least_steps // steps)))][1:]
    plain_us, _, watched_us = map(statistics.mean, zip(*turns, strict=True))
    low, middle, high = statistics.quantiles([ours / theirs - 1 for theirs, _, ours in turns])
    floor = statistics.median(empty / theirs - 1 for theirs, empty, _ in turns)
    print(
        f"{name}: {plain_us / 1000:.2f} ms a step; watch adds {middle:.1%} (quartiles {low:.1%} and {high:.1%}), "
        f"and {watched_us / plain_us - 1:.1%} in total; empty hooks add {floor:.1%}",
        flush=True,
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name, case in CASES.items():
        if all(part in name for part in sys.argv[2:]):
            measure(name, *case, int(sys.argv[1]) if len(sys.argv) > 1 else KEEP_EVERY)
