"""CPU time of a study's run on a user's module, with the ledger on, against a plain PyTorch loop.

Both train four Fashion-MNIST class pairs at batch 32 and score every task after every block, on one thread under
native numerics. They take turns in one process, so imports and loading are left out of both. Ours also digests
each state, counts each pass, serves predictions, and commits to disk. `default` adds the canonical-order control.

Usage: python tools/bench/own_module.py FOLDER_OF_IDX_FILES [ROUNDS]
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import torch
from fashion import write_npz
from torch import nn

import trainledger as tl
from trainledger.learners.execution.execute import execute
from trainledger.learners.study.groups import new_attempts
from trainledger.learners.study.planning import prepare
from trainledger.learners.study.runner import register_plan
from trainledger.ledger.jobs.environment import this_environment
from trainledger.ledger.leaves.studies.plan import Study
from trainledger.ledger.leaves.studies.recorder import Recorder
from trainledger.ledger.store.writer import StreamWriter

TRAIN_EXAMPLES = 2000


def mlp(setup=None) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(), nn.Linear(784, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, 2)
    )


def convnet(setup=None) -> nn.Module:
    first = nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Dropout(0.2), nn.Linear(32 * 49, 2))


class Mlp(tl.ModuleLearner):
    build = staticmethod(mlp)


def plain_run(build, data) -> None:
    network = build()
    optimizer = torch.optim.SGD(network.parameters(), 0.02)
    for splits in data.values():
        x, y = splits["train"].x.view(-1, 1, 28, 28), splits["train"].y
        network.train()
        for rows in torch.randperm(len(y)).split(32):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(x[rows]), y[rows]).backward()
            optimizer.step()
        network.eval()
        with torch.no_grad():
            for test in (each["test"] for each in data.values()):
                answers = torch.cat([network(x).argmax(1) for x in test.x.view(-1, 1, 28, 28).split(128)])
                (answers == test.y).float().mean().item()


def compare(folder: Path, build, method: str, rounds: int) -> None:
    family = {"data": "fashion.npz", "shape": [1, 28, 28], "validation": 0, "train_examples": TRAIN_EXAMPLES}
    document = {
        "name": f"{build.__name__}-{method.removeprefix('__main__:')}",
        "keep_data": False,
        "families": {"fashion": family},
        "training": {"model": f"__main__:{build.__name__}", "lr": 0.02},
        "stages": {"screen": {"methods": [method], "orders": ["a>b>c>d"], "seeds": list(range(rounds + 1))}},
    }
    experiment = prepare(msgspec.convert(document, Study), folder)
    _, runs = register_plan(experiment, folder / "ledger")
    writer, ratios = StreamWriter(folder / "ledger"), {"no control": [], "default": []}

    def seconds(function, *arguments) -> float:
        started = time.process_time()
        function(*arguments)
        return time.process_time() - started

    for run_id, start in runs.items():
        for canonical, own in enumerate(ratios.values()):
            attempts, recorder = new_attempts({run_id: start}), Recorder(writer.commit)
            ours_s = seconds(execute, experiment, attempts, this_environment(), recorder, bool(canonical))
            own.append(ours_s / (plain_s := seconds(plain_run, build, experiment.data("fashion"))))
    medians = "; ".join(f"{name} {statistics.median(own[1:]):.2f}" for name, own in ratios.items())
    print(f"{build.__name__} by {method}: the plain loop takes {plain_s:.2f} s. Ratios: {medians}")


def main(idx_folder: str, rounds: str = "3") -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        write_npz(Path(idx_folder), Path(scratch, "fashion.npz"))
        compare(Path(scratch), mlp, "sequential", 4 * int(rounds))
        compare(Path(scratch), mlp, "__main__:Mlp", 4 * int(rounds))
        compare(Path(scratch), convnet, "sequential", int(rounds))


if __name__ == "__main__":
    main(*sys.argv[1:])
