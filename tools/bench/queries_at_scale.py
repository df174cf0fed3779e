"""`budget` on 30,000 runs and 30 million events, against DuckDB's time for the same sums on Parquet.

Each measurement is a process of its own, with imports left out and opening included.

Usage: python tools/bench/queries_at_scale.py
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import trainledger as tl
from trainledger.ledger.events.runs import RunEnd, RunStart
from trainledger.ledger.store.reader import Ledger
from trainledger.ledger.store.writer import StreamWriter, new_attempt
from trainledger.queries.engine.connection import query

LANES, STEPS = 250, 167
SUMS = {
    "exposure": "sum(examples)",
    "acceptance": "sum(examples)",
    "update": "count(*)",
    "forward": "sum(examples)",
    "backward": "sum(examples)",
    "traffic": "sum(read_bytes), sum(written_bytes), max(peak_bytes)",
}


def build(folder: Path, runs: int) -> None:
    from trainledger.ledger.leaves.studies.recorder import Recorder

    writers, generator = [StreamWriter(folder / "ledger") for _ in range(8)], np.random.default_rng(0)
    for group in range(runs // LANES):
        recorder = Recorder(writers[group % len(writers)].commit)
        rows = recorder.add_runs(
            [f"{group}-{lane}" for lane in range(LANES)], [new_attempt() for _ in range(LANES)]
        )
        recorder.emit(RunStart, rows, {"role": "planned", "lanes": LANES})
        for step in range(STEPS):
            for kind in (tl.Exposure, tl.Forward, tl.Backward):
                recorder.emit(kind, rows, {"examples": 32, "step": step})
            recorder.emit(
                tl.Acceptance, rows, {"module": "net", "examples": generator.integers(33, size=LANES)}
            )
            recorder.emit(tl.Update, rows, {"step": step, "loss": generator.random(LANES, np.float32)})
            recorder.emit(
                tl.Traffic, rows, {"read_bytes": 40_000, "written_bytes": 20_000, "peak_bytes": 25_000}
            )
        recorder.emit(RunEnd, rows, {"status": "completed"})
        recorder.flush()
    ledger = Ledger(folder / "ledger")
    for tag in SUMS:
        with pq.ParquetWriter(folder / f"{tag}.parquet", ledger.schema(tag)) as writer:
            for batch in ledger.batches(tag):
                writer.write_batch(batch)


def measure(what: str, folder: Path) -> None:
    pa.array([0])  # Its first call imports pandas, if that is installed.
    started = time.perf_counter()
    if what == "parquet":
        parts = [
            f"(select attempt, {sums} from '{folder / tag}.parquet' group by 1)" for tag, sums in SUMS.items()
        ]
        rows = duckdb.sql(
            f"from {parts[0]} " + " ".join(f"join {part} using (attempt)" for part in parts[1:])
        ).to_arrow_table()
    else:
        rows = query(folder / "ledger", "from budget")
    seconds, peak_mb = (
        time.perf_counter() - started,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    )
    accepted = sum(rows[2 if what == "parquet" else "n_accepted"].to_pylist())
    print(
        f"  {what:8} {seconds:6.3f} s  {peak_mb:5.0f} MB  ({len(rows):,} runs, {accepted:,} examples accepted)"
    )


def main() -> None:
    for runs in (3_000, 30_000):
        with tempfile.TemporaryDirectory() as scratch:
            environment = os.environ | {"XDG_CACHE_HOME": f"{scratch}/cache"}
            subprocess.run([sys.executable, __file__, "build", scratch, str(runs)], check=True)
            print(f"{tl.verify(Path(scratch, 'ledger')).events:,} events", flush=True)
            for what in ("parquet", "cold", "warm", "parquet", "warm"):
                subprocess.run([sys.executable, __file__, what, scratch], env=environment, check=True)


if __name__ == "__main__":
    if not sys.argv[1:]:
        main()
    elif sys.argv[1] == "build":
        build(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        measure(sys.argv[1], Path(sys.argv[2]))
