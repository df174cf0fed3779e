"""What recording a recipe adds to a job's start and to its steps, and how often code is stored and inputs are hashed.

Each job is a process of its own, and runs with its recipe and with TRAINLEDGER_NO_CODE=1. Time is CPU time, of
all the process's threads unless it says otherwise, so that other work on the machine matters less.

Usage: python tools/bench/recipes.py [start] [step] [files] [large] [sweep]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

SMALL_FILES = 100_000
LARGE_BYTES = 10 * 10**9
MODULES = 30
RUNS = 100

PRELUDE = """
import json, os, sys, time
from time import perf_counter, process_time, thread_time
"""
IMPORTS = "".join(f"import module_{number}\n" for number in range(MODULES))
START = f"""
import torch
{IMPORTS}
import trainledger.ledger.leaves.recipes.processes as observing
os.environ["TRAINLEDGER_NO_CODE"] = sys.argv[1]
import trainledger as tl
tl.start_run(sys.argv[2], record_code=False).close()  # A process's first run loads much besides.
began, began_wall = process_time(), perf_counter()
observing.observe_if_a_job()  # As on import, whose other work would only add noise.
run = tl.start_run(sys.argv[2])
print(json.dumps([process_time() - began, perf_counter() - began_wall]))
run.close()
"""
# An audit hook cannot be removed, so the plain loop comes first. The quickest turn is the one least disturbed.
TURNS = """
import trainledger as tl
def timed():
    with tl.start_run("runs") as run:
        began, began_own, turns = process_time(), thread_time(), []
        for number in range(100):
            before = thread_time()
            turn(number)
            turns.append(thread_time() - before)
    return min(turns), (process_time() - began - thread_time() + began_own) / 100
plain = timed()
del os.environ["TRAINLEDGER_NO_CODE"]
print(json.dumps([plain, timed()]))
"""
STEP = """
import torch
model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(4)))
optimizer, inputs = torch.optim.AdamW(model.parameters()), torch.rand(256, 256)
def turn(_):
    optimizer.zero_grad()
    model(inputs).square().mean().backward()
    optimizer.step()
"""
FILES = """
def turn(folder):
    for number in range(1000):
        with open(f"data/{folder}/{number}.png", "rb") as file:
            file.read()
"""
LARGE = """
import trainledger as tl
with tl.start_run("runs"):
    began, began_own = process_time(), thread_time()
    open("large.bin", "rb").read(1)
print(json.dumps([process_time() - began, thread_time() - began_own]))
"""
SWEEP = f"""
{IMPORTS}
import trainledger as tl
began = process_time()
for seed in range({RUNS // 10}):
    tl.start_run("sweep", seed=seed).close()
print(json.dumps((process_time() - began) / {RUNS // 10}))
"""


def job(project: Path, script: str, *arguments: object, no_code: str = "1") -> list[Any]:
    (project / "train.py").write_text(PRELUDE + script)
    variables = {"TRAINLEDGER_NO_CODE": no_code, "XDG_CACHE_HOME": str(project.parent / "cache")}
    done = subprocess.run(
        [sys.executable, "train.py", *map(str, arguments)],
        cwd=project,
        env=os.environ | variables | {"OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        check=True,
    )
    return [json.loads(line) for line in done.stdout.splitlines()]


def start(project: Path) -> None:
    plain, first, later = (
        job(project, START, off, ledger)[0] for off, ledger in (("1", "plain"), ("", "runs"), ("", "runs"))
    )
    for name, (cpu_s, wall_s) in {"a new ledger": first, "a ledger that has the code": later}.items():
        print(
            f"start, {name}: adds {cpu_s - plain[0]:.3f} s of CPU time, {wall_s - plain[1]:.3f} s by the clock"
        )


def step(project: Path) -> None:
    (((plain_s, plain_other_s), (own_s, other_s)),) = job(project, STEP + TURNS)
    print(
        f"step of {1000 * plain_s:.1f} ms: {own_s / plain_s - 1:+.2%} on the training thread, "
        f"and {(other_s - plain_other_s) / plain_s:+.2%} on other threads"
    )


def files(project: Path) -> None:
    for folder in range(SMALL_FILES // 1000):
        (project / f"data/{folder}").mkdir(parents=True)
        for number in range(1000):
            (project / f"data/{folder}/{number}.png").write_bytes(number.to_bytes(4) * 256)
    (((plain_s, plain_other_s), (own_s, other_s)),) = job(project, FILES + TURNS)
    print(
        f"each of {SMALL_FILES:,} files ({1000 * plain_s:.0f} µs to read): adds {1000 * (own_s - plain_s):.0f} µs "
        f"on the training thread, and {1000 * (other_s - plain_other_s):.0f} µs on other threads"
    )


def large(project: Path) -> None:
    with (project / "large.bin").open("wb") as file:
        file.truncate(LARGE_BYTES)  # It is sparse, and takes no room.
    for name in ("first", "second"):
        ((all_s, own_s),) = job(project, LARGE, no_code="")
        print(
            f"10 GB input, {name} job: {all_s:.2f} s of CPU time, {own_s:.3f} s of it on the training thread"
        )


def sweep(project: Path) -> None:
    each_s = statistics.median(job(project, SWEEP, no_code="")[0] for _ in range(10))
    stored = len(list((project / "sweep/blobs").iterdir()))
    print(
        f"{RUNS} runs in 10 processes: {stored} files stored for {MODULES + 1}, and {each_s:.3f} s for each run"
    )


def main() -> None:
    cases = {case.__name__: case for case in (start, step, files, large, sweep)}
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        project.mkdir()
        for number in range(MODULES):
            functions = (f"def scaled_{each}(value):\n    return value * {number}\n\n" for each in range(200))
            (project / f"module_{number}.py").write_text("".join(functions))
        for name in sys.argv[1:] or cases:
            cases[name](project)


if __name__ == "__main__":
    main()
