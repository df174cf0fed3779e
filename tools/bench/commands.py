"""Elapsed and CPU time of whole commands: a short job, `list` and `sql` on a small ledger, and `list` on many jobs.

On the small ledger they take turns with `python -c "import duckdb, pyarrow"`. On the large one they take turns with an
earlier release, if the folder that holds its package is given. Its jobs are copies of one real job, with that job's
commits, recipe and other events, but with their own ids, times, configs and values. They are kept in FOLDER, and used
again. Bytecode is compiled beforehand, as it is by an installation.

Usage: python tools/bench/commands.py FOLDER [--jobs 10000] [--earlier FOLDER] [--turns 7] [--only small|many]
"""

import argparse
import json
import multiprocessing
import os
import resource
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from trainledger.ledger.store.reader import Ledger
from trainledger.ledger.store.schema import repeated
from trainledger.ledger.store.writer import StreamWriter, new_attempt

JOB = """
import random, sys, time
import trainledger as tl

ledger, pause_s, counts_work = sys.argv[1], float(sys.argv[2]), "work" in sys.argv[3:]
with tl.start_run(ledger, config={"lr": random.random(), "width": 64}) as run:
    for step in range(100):
        time.sleep(pause_s)
        if counts_work:
            run.emit(tl.Exposure(step=step, examples=32))
            run.emit(tl.Forward(step=step, examples=32, flops=10**9))
        run.log({name: random.random() for name in ("loss", "accuracy", "grad_norm", "lr", "epoch")}, step)
"""
SMALL_JOBS = 5
SQL = "select name, status from runs"


def timed(*arguments, **variables) -> tuple[np.ndarray, str]:
    """Return the elapsed seconds and the CPU seconds of a Python process, and what it printed."""
    before, started_s = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return np.array([time.perf_counter() - started_s, cpu_s]), done.stdout


def both(pair: np.ndarray) -> str:
    return f"{pair[0]:.2f} (CPU {pair[1]:.2f})"


def small(variables: dict[str, str], turns: int) -> None:
    for ledger, *options in ("small",), ("counted", "work"):
        for _ in range(0 if Path(ledger).exists() else SMALL_JOBS):
            timed("train.py", ledger, "0", *options)
    commands = {
        "list": ("list", "small"),
        "sql": ("sql", "small", SQL),
        "list of jobs that count their work": ("list", "counted"),
    }
    every_turn = []
    for _ in range(turns + 1):
        times = {"the imports": timed("-c", "import duckdb, pyarrow")[0]}
        for name, words in commands.items():
            shutil.rmtree(variables["XDG_CACHE_HOME"], ignore_errors=True)
            for call in "first", "repeated":
                times[f"{name}, {call}"] = timed("-m", "trainledger", *words, **variables)[0]
        times["a job of 100 steps"] = timed("train.py", "scratch", "0", **variables)[0]
        shutil.rmtree("scratch")
        every_turn.append(times)
    for name in every_turn[0]:
        seconds = np.median([times[name] for times in every_turn[1:]], axis=0)
        ratio = np.median([times[name] / times["the imports"] for times in every_turn[1:]], axis=0)
        print(f"{name}: {both(seconds)} s, {both(ratio)} times the imports", flush=True)


def copy_job(count: int) -> None:
    """Add copies of a job that took a second, and so committed several times."""
    if not Path("one").exists():
        timed("train.py", "one", "0.01")
    (stream,) = Ledger("one").streams
    commits = [
        [
            (tag := stored.file.removesuffix(".arrows"), *stream.batches(tag, None, [stored]))
            for stored in commit.ranges
            if stored.rows
        ]
        for commit, _ in stream.links()
    ]
    os.fsync, draw = lambda _: None, np.random.default_rng()
    for _ in range(count):
        config = json.dumps({"lr": draw.random(), "width": 64 << int(draw.integers(4))})
        own = {"run_id": secrets.token_hex(8), "attempt": new_attempt(), "config": config}
        writer, later_ns = StreamWriter(Path("many")), time.time_ns() - stream.last_commit_ns
        for batches in commits:
            writer.commit([(tag, as_copy(batch, own, later_ns, draw)) for tag, batch in batches], last=True)


def as_copy(batch: pa.RecordBatch, own: dict, later_ns: int, draw: np.random.Generator) -> pa.RecordBatch:
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    for name in own.keys() & columns.keys():
        columns[name] = repeated(own[name], columns[name].type, len(batch))
    delays_ns = later_ns + draw.integers(10**5, size=len(batch)).cumsum()
    columns["time_ns"] = pa.array(columns["time_ns"].to_numpy() + delays_ns)
    if logged := columns.get("values"):
        columns["values"] = pa.ListArray.from_arrays(logged.offsets, draw.random(len(logged.values)))
    return pa.record_batch(list(columns.values()), schema=batch.schema)


def add_jobs(count: int) -> None:
    """Their process is gone before they are listed, or the cache would be renewed when it came to look dead."""
    adding = multiprocessing.Process(target=copy_job, args=(count,))
    adding.start()
    adding.join()


def many(releases: dict[str, dict[str, str]], jobs: int) -> None:
    def streams() -> list[Path]:
        return sorted(Path("many/streams").glob("*"))

    def listing(case: str) -> None:
        seconds, rows = {}, []
        for release, variables in releases.items():
            for folder in streams():  # Or the first to run would fetch them from the disk for the other.
                for name in "commits.log", "run_start.arrows", "run_end.arrows", "scalars.arrows":
                    (folder / name).read_bytes()
            seconds[release], printed = timed(
                "-m", "trainledger", "list", "many", "--format", "csv", **variables
            )
            rows.append(printed.splitlines())
        if len(rows[0]) != len(streams()) + 1 or rows[0] != rows[-1]:
            sys.exit("a job is missing, or the two releases differ")
        times = ", ".join(f"{release} {both(each)} s" for release, each in seconds.items())
        ratio = f"; {both(seconds['earlier'] / seconds['this'])} times as fast" if len(releases) > 1 else ""
        print(f"list of {jobs:,} jobs, {case}: {times}{ratio}", flush=True)

    for extra in streams()[jobs:]:
        shutil.rmtree(extra)
    add_jobs(jobs - len(streams()))
    for variables in releases.values():
        timed("-m", "trainledger", "list", "one", **variables)
        shutil.rmtree(variables["XDG_CACHE_HOME"], ignore_errors=True)
    listing("cold")
    listing("cached")
    add_jobs(1)
    listing("after one more")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda path: Path(path).absolute())
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--earlier", type=lambda path: Path(path).absolute())
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--only", choices=["small", "many"])
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    os.chdir(options.folder)
    Path("train.py").write_text(JOB)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = f"{options.folder}/bytecode"
    releases = {"this": {"XDG_CACHE_HOME": f"{options.folder}/cache"}}
    if options.earlier:
        releases["earlier"] = {
            "XDG_CACHE_HOME": f"{options.folder}/other",
            "PYTHONPATH": str(options.earlier),
        }
    if options.only != "many":
        small(releases["this"], options.turns)
    if options.only != "small":
        many(releases, options.jobs)


if __name__ == "__main__":
    main()
