"""Runs per CPU second of a sweep of 32-32-2 networks with the ledger on, against a plain PyTorch loop.

Our time is that of the whole `trainledger run` command with its workers: start-up, hashing, syncing,
sealing and the summary included. The peer's leaves out even its imports.

Usage: python tools/bench/sweep.py [SEEDS]
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from plain_loop import seconds_per_run

TRAIN_EXAMPLES, TEST_EXAMPLES, EPOCHS = 1024, 256, 2
STUDY = """
name = "sweep"
[families.blobs]
data = "blobs.npz"
validation = 0
[training]
hidden = [32]
epochs = {epochs}
[stages.screen]
seeds = {seeds}
"""


def write_sweep(folder: Path, seeds: int) -> Path:
    generator = np.random.default_rng(0)
    centres, arrays = generator.normal(size=(8, 32)), {}
    for split, examples in (("train", TRAIN_EXAMPLES), ("test", TEST_EXAMPLES)):
        y = np.arange(4 * examples) % 8
        arrays |= {
            f"x_{split}": (centres[y] + generator.normal(size=(len(y), 32))).astype("f4"),
            f"y_{split}": y,
        }
    np.savez(folder / "blobs.npz", **arrays)
    (folder / "sweep.toml").write_text(STUDY.format(epochs=EPOCHS, seeds=list(range(seeds))))
    return folder / "sweep.toml"


def timed(*arguments: object) -> tuple[float, float]:
    return timed_command(sys.executable, "-m", "trainledger", *arguments)


def timed_command(*command: object) -> tuple[float, float]:
    """The CPU seconds and elapsed seconds of a command and all its processes."""

    def cpu_s() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before, started = cpu_s(), time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return cpu_s() - before, time.perf_counter() - started


def main() -> None:
    seeds = int(sys.argv[1]) if sys.argv[1:] else 400
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        study, runs = write_sweep(folder, seeds), 24 * seeds
        for numerics in ("native", "portable"):
            plain_s = seconds_per_run(folder / "blobs.npz", [32], TRAIN_EXAMPLES, EPOCHS, 48)
            cpu_s, _ = timed("run", study, folder / numerics, "--numerics", numerics, "--workers", 1)
            print(
                f"{numerics}: {runs:,} runs at {runs / cpu_s:.0f} per CPU second; "
                f"plain loop {1 / plain_s:.1f}; ratio {plain_s * runs / cpu_s:.1f}"
            )
        elapsed_s = [timed("run", study, folder / f"on-{count}", "--workers", count)[1] for count in (1, 2)]
        print(
            f"one worker {elapsed_s[0]:.1f} s, two {elapsed_s[1]:.1f} s; ratio {elapsed_s[0] / elapsed_s[1]:.2f}"
        )


if __name__ == "__main__":
    main()
