"""Fashion-MNIST as an .npz, and the protocol on which Avalanche's figures were measured.

Usage: python tools/bench/fashion.py FOLDER_OF_IDX_FILES
"""

import gzip
import sys
import tempfile
from pathlib import Path

import numpy as np
from plain_loop import seconds_per_run
from sweep import timed

import trainledger as tl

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


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_npz(Path(sys.argv[1]), folder / "fashion.npz")
        (folder / "study.toml").write_text(STUDY.format(orders=["a>b>c>d", "d>c>b>a"], seeds=list(range(20))))
        tl.run_study(folder / "study.toml", folder / "ledger")
        tl.connect(folder / "ledger").sql(
            "select task_order, avg(value) as mean_final, stddev(value) as sd, count(*) as seeds "
            "from seed_outcomes where endpoint = 'mean_final' group by all order by all"
        ).show()
        (folder / "study.toml").write_text(STUDY.format(orders='"all"', seeds=list(range(5))))
        for numerics in ("native", "portable"):
            plain_s = seconds_per_run(folder / "fashion.npz", [100, 100], 2000, 1, 12)
            cpu_s, _ = timed(
                "run", folder / "study.toml", folder / numerics, "--numerics", numerics, "--workers", 1
            )
            print(
                f"{numerics}: {120 / cpu_s:.2f} runs per CPU s; plain {1 / plain_s:.2f}; ratio {plain_s * 120 / cpu_s:.2f}"
            )


if __name__ == "__main__":
    main()
