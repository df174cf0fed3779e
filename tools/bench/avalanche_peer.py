"""The Fashion-MNIST protocol in Avalanche: `Naive` with no loggers, scoring every task after every block.

Prints the CPU seconds of one run, imports and loading left out, and each order's mean final accuracies, as JSON.

Usage, in an environment with avalanche-lib: python tools/bench/avalanche_peer.py FASHION_NPZ SEEDS ORDER...
"""

import json
import sys
import time

import numpy as np
import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import AvalancheDataset
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.training import Naive
from avalanche.training.plugins import EvaluationPlugin
from torch import nn
from torch.utils.data import TensorDataset

TASKS, TRAIN_EXAMPLES = "abcd", 2000


def split(arrays, name: str, most: int | None) -> dict[str, AvalancheDataset]:
    x, y = torch.tensor(arrays[f"x_{name}"]) / 255, torch.tensor(arrays[f"y_{name}"]).long()
    datasets = {}
    for number, task in enumerate(TASKS):
        own_x, own_y = x[y // 2 == number][:most], y[y // 2 == number][:most] % 2
        datasets[task] = AvalancheDataset([TensorDataset(own_x, own_y, torch.zeros_like(own_y))])
    return datasets


def mean_final(train, test, order: list[str], seed: int) -> float:
    torch.manual_seed(seed)
    streams = benchmark_from_datasets(train=[train[task] for task in order], test=list(test.values()))
    network = nn.Sequential(nn.Linear(784, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, 2))
    strategy = Naive(
        model=network,
        optimizer=torch.optim.SGD(network.parameters(), 0.05),
        criterion=nn.CrossEntropyLoss(),
        train_mb_size=32,
        train_epochs=1,
        eval_mb_size=2000,
        evaluator=EvaluationPlugin(accuracy_metrics(stream=True), loggers=[]),
    )
    for experience in streams.train_stream:
        strategy.train(experience)
        scores = strategy.eval(streams.test_stream)
    (accuracy,) = scores.values()  # The test sets are of one size, so this is the mean over tasks.
    return accuracy


def main(data: str, seeds: str, *orders: str) -> None:
    torch.set_num_threads(1)
    arrays = np.load(data)
    train, test = split(arrays, "train", TRAIN_EXAMPLES), split(arrays, "test", None)
    mean_final(train, test, list(TASKS), 0)
    started = time.process_time()
    scores = {
        order: [mean_final(train, test, order.split(">"), seed) for seed in range(int(seeds))]
        for order in orders
    }
    print(
        json.dumps({"run_s": (time.process_time() - started) / (len(orders) * int(seeds)), "scores": scores})
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
