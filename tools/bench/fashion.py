"""Speed and accuracy on four Fashion-MNIST class pairs, against a plain PyTorch loop and Avalanche.

Usage: python tools/bench/fashion.py FOLDER_OF_IDX_FILES [--peers-python VENV/bin/python]
"""

import argparse
import gzip
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from plain_loop import seconds_per_run
from sweep import timed

import trainledger as tl

ORDERS, SEEDS, TIMED_RUNS = ["a>b>c>d", "d>c>b>a"], 20, 240
STUDY = """
name = "fashion"
[families.fashion]
data = "fashion.npz"
tasks = {{ a = [0, 1], b = [2, 3], c = [4, 5], d = [6, 7] }}
validation = 0
train_examples = 2000
[training]
hidden = [100, 100]
[stages.screen]
orders = {orders}
seeds = {seeds}
"""


def write_npz(source: Path, target: Path) -> None:
    arrays = {}
    for split, prefix in (("train", "train"), ("test", "t10k")):
        images, labels = (
            gzip.decompress((source / f"{prefix}-{name}-ubyte.gz").read_bytes())
            for name in ("images-idx3", "labels-idx1")
        )
        arrays[f"x_{split}"] = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784)
        arrays[f"y_{split}"] = np.frombuffer(labels, np.uint8, offset=8)
    np.savez(target, **arrays)


def in_avalanche(python: str, data: Path) -> dict:
    script = Path(__file__).with_name("avalanche_peer.py")
    return json.loads(subprocess.check_output([python, "-W", "ignore", script, data, str(SEEDS), *ORDERS]))


def compare_accuracy(folder: Path, theirs: dict[str, list[float]]) -> None:
    (folder / "study.toml").write_text(STUDY.format(orders=ORDERS, seeds=list(range(SEEDS))))
    tl.run_study(folder / "study.toml", folder / "ledger")
    ours = tl.connect(folder / "ledger").sql(
        "select task_order, list(value) from seed_outcomes where endpoint = 'mean_final' group by all"
    )
    for name, scores in (("trainledger", dict(ours.fetchall())), ("Avalanche", theirs)):
        for order, values in sorted(scores.items()):
            print(f"{name}, {order}: {np.mean(values):.1%} (sd {100 * np.std(values, ddof=1):.1f})")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("idx_folder", type=Path)
    parser.add_argument("--peers-python", help="The Python of an environment that has avalanche-lib.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_npz(arguments.idx_folder, data := folder / "fashion.npz")
        peer = in_avalanche(arguments.peers_python, data) if arguments.peers_python else {}
        (folder / "study.toml").write_text(STUDY.format(orders='"all"', seeds=list(range(TIMED_RUNS // 24))))
        for numerics in ("native", "portable"):
            peers_s = {
                "plain loop": seconds_per_run(data, [100, 100], 2000, 1, 48),
                "Avalanche": peer.get("run_s"),
            }
            cpu_s, _ = timed(
                "run", folder / "study.toml", folder / numerics, "--numerics", numerics, "--workers", 1
            )
            print(f"{numerics}: {TIMED_RUNS / cpu_s:.2f} runs per CPU second")
            for name, run_s in peers_s.items():
                if run_s:
                    print(f"  {name} {1 / run_s:.2f}; ratio {run_s * TIMED_RUNS / cpu_s:.2f}")
        compare_accuracy(folder, peer.get("scores", {}))


if __name__ == "__main__":
    main()
