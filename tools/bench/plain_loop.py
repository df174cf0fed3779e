"""The peer of the sweep benchmarks: an ordinary PyTorch loop, one run at a time, that logs nothing."""

import itertools
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn


def seconds_per_run(data: Path, hidden: list[int], train_examples: int, epochs: int, runs: int) -> float:
    """CPU seconds on one thread, imports and loading left out. Scores every task after every block."""
    torch.set_num_threads(1)
    arrays = np.load(data)

    def tasks(split: str, most: int | None) -> list[tuple[torch.Tensor, torch.Tensor]]:
        x, y = torch.tensor(arrays[f"x_{split}"]), torch.tensor(arrays[f"y_{split}"]).long()
        x = x / 255 if x.dtype == torch.uint8 else x
        return [(x[y // 2 == task][:most], y[y // 2 == task][:most] % 2) for task in range(4)]

    train, test = tasks("train", train_examples), tasks("test", None)
    widths = [train[0][0].shape[1], *hidden, 2]

    def run(order: tuple[int, ...]) -> None:
        layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
        network = nn.Sequential(*layers[:-1])
        optimizer = torch.optim.SGD(network.parameters(), 0.05)
        for x, y in (train[task] for task in order):
            for rows in (rows for _ in range(epochs) for rows in torch.randperm(len(y)).split(32)):
                optimizer.zero_grad()
                nn.functional.cross_entropy(network(x[rows]), y[rows]).backward()
                optimizer.step()
            with torch.no_grad():
                for held_x, held_y in test:
                    (network(held_x).argmax(1) == held_y).float().mean().item()

    run((0, 1, 2, 3))
    started = time.process_time()
    for order in itertools.islice(itertools.cycle(itertools.permutations(range(4))), runs):
        run(order)
    return (time.process_time() - started) / runs
