"""The peak memory and CPU time of `compare` as a ledger grows, and of `list` as a config does.

Each command runs in a process of its own, with an empty query cache. Beside it stands `sql` counting the runs of the
same ledger, which is what starting Python and DuckDB costs. Each job records what `watch` does at every step, and
logs a loss. `compare` is asked about that loss, so that every step of every run is a point of a curve.

Usage: python tools/bench/comparison_memory.py [RUNSxSTEPS ...]
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

import trainledger as tl
from trainledger.ledger.events.runs import RunEnd, RunStart
from trainledger.ledger.events.work import Scalars
from trainledger.ledger.store.rows import to_row
from trainledger.ledger.store.schema import repeated
from trainledger.ledger.store.writer import Batches, StreamWriter, batches_of

COMMAND = Path(sys.executable).with_name("trainledger")
STEPS_PER_COMMIT = 2000


def commits_of_a_job(steps: int) -> Iterator[Batches]:
    seq = 0
    for first in range(0, steps, STEPS_PER_COMMIT):
        events: list[tl.Event] = []
        for step in range(first, min(steps, first + STEPS_PER_COMMIT)):
            events += [
                tl.Exposure(step=step, examples=32),
                tl.Forward(step=step, examples=32, flops=10**9),
                tl.Backward(step=step, examples=32, flops=2 * 10**9),
                tl.Update(step=step),
                Scalars(step, ("loss",), (1 / (1 + step),)),
            ]
        events += [RunEnd("completed")] * (first + STEPS_PER_COMMIT >= steps)
        rows = [to_row(event, 10**18 + (seq + place) * 10**6) for place, event in enumerate(events)]
        yield batches_of(rows, "", 0, seq + 1)
        seq += len(events)


def write_jobs(folder: Path, runs: int, steps: int) -> None:
    """The jobs differ in their ids, their method and seed, and the noise in their losses."""
    draw, commits = np.random.default_rng(0), list(commits_of_a_job(steps))
    for number in range(runs):
        writer, own = StreamWriter(folder), {"run_id": f"run{number}", "attempt": number + 1}

        def as_own(batch: pa.RecordBatch, own: dict = own) -> pa.RecordBatch:
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            columns |= {name: repeated(value, columns[name].type, len(batch)) for name, value in own.items()}
            if losses := columns.get("values"):
                noisy = losses.values.to_numpy() + draw.random(len(batch)) / 100
                columns["values"] = pa.ListArray.from_arrays(losses.offsets, noisy)
            return pa.record_batch(list(columns.values()), schema=batch.schema)

        start = to_row(RunStart(method="ab"[number % 2], seed=number // 2), 10**18)
        writer.commit(batches_of([start], *own.values()))
        for batches in commits:
            writer.commit([(tag, as_own(batch)) for tag, batch in batches])


def measured(*words: object) -> str:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"XDG_CACHE_HOME": cache}
        child = subprocess.Popen(
            [COMMAND, *map(str, words)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=environment
        )
        _, status, used = os.wait4(child.pid, 0)
    if status and child.stderr:
        sys.exit(child.stderr.read().decode())
    return f"{used.ru_maxrss / 1024:,.0f} MB, {used.ru_utime + used.ru_stime:.1f} CPU s"


def main() -> None:
    for runs, steps in (map(int, size.split("x")) for size in sys.argv[1:] or ["20x30000", "200x30000"]):
        with tempfile.TemporaryDirectory() as folder:
            # In a process of its own, since a child's peak memory starts from its parent's.
            writing = multiprocessing.Process(target=write_jobs, args=(Path(folder), runs, steps))
            writing.start()
            writing.join()
            size_mb = sum(file.stat().st_size for file in Path(folder).rglob("*")) / 1e6
            print(
                f"{runs} runs of {steps:,} steps, {size_mb:.0f} MB: "
                f"compare {measured('compare', folder, '--metric', 'loss', '--at', 'flops')}; "
                f"sql {measured('sql', folder, 'select count(*) from runs')}",
                flush=True,
            )
    for keys in (6000, 60_000):
        with tempfile.TemporaryDirectory() as folder:
            tl.start_run(folder, config={"labels": {str(key): f"label{key}" for key in range(keys)}}).close()
            print(f"a config of {keys:,} keys: list {measured('list', folder)}", flush=True)


if __name__ == "__main__":
    main()
