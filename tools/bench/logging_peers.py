"""Logging speed, size, a summary query and writer memory, beside Trackio, MLflow and sqlite3.

Usage: python tools/bench/logging_peers.py --peers-python VENV/bin/python

VENV holds `trackio` and `mlflow`. Each measurement is a process of its own, and the trackers take turns.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

NO_TELEMETRY = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "DO_NOT_TRACK": "1",
}
# MLflow gets fewer, since it would need minutes for as many.
EVENTS = {"emit": 200_000, "log": 200_000, "sqlite3": 200_000, "trackio": 200_000, "mlflow": 20_000}
PEERS = ("trackio", "mlflow")
SUMMARY_RUNS, SUMMARY_EVENTS = 100, 1000
PARTS = ("writing", "summary", "memory")


class Bench:
    def __init__(self, scratch, peers_python):
        self.scratch, self.peers_python = scratch, peers_python
        can_unshare = shutil.which("unshare") and not subprocess.run(["unshare", "-n", "true"]).returncode
        self.offline = ["unshare", "-n"] if can_unshare else []

    def measure(self, tracker, action, store, runs, events, values="job"):
        python = self.peers_python if tracker in PEERS else sys.executable
        arguments = [tracker, action, self.scratch / store, str(runs), str(events), values]
        done = subprocess.run(
            [*self.offline, python, Path(__file__).resolve().with_name("trackers.py"), *arguments],
            env=os.environ | NO_TELEMETRY,
            cwd=self.scratch,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise SystemExit(f"{tracker} failed to {action}:\n{done.stderr}")
        return json.loads(done.stdout.splitlines()[-1])

    def write_once(self, tracker, events, values="job"):
        result = self.measure(tracker, "write", "once", 1, events, values)
        files = (path for path in (self.scratch / "once").rglob("*") if path.is_file())
        result["bytes"] = sum(path.stat().st_size for path in files if "warm-up" not in path.name)
        shutil.rmtree(self.scratch / "once")
        return result


def median(results, key):
    return statistics.median(result[key] for result in results)


def writing(bench, trackers, repeats):
    results = {tracker: [] for tracker in trackers}
    for _ in range(repeats):
        for tracker in trackers:
            results[tracker].append(bench.write_once(tracker, EVENTS[tracker]))
    print("| Tool | Events/s (range) | Events per CPU second | Bytes/event | With random float64s |")
    print("|---|---|---|---|---|")
    for tracker, each in results.items():
        events = EVENTS[tracker]
        rates = [events / result["wall_s"] for result in each]
        random_bytes = bench.write_once(tracker, events, "random")["bytes"]
        print(
            f"| {tracker} | {statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f}) "
            f"| {events / median(each, 'cpu_s'):,.0f} "
            f"| {median(each, 'bytes') / events:,.1f} | {random_bytes / events:,.1f} |"
        )


def summary(bench, trackers, repeats):
    stores = {tracker: tracker for tracker in trackers} | ({"connect": "log"} if "log" in trackers else {})
    for tracker in trackers:
        bench.measure(tracker, "write", tracker, SUMMARY_RUNS, SUMMARY_EVENTS)
    results = {tracker: [] for tracker in stores}
    for _ in range(repeats):
        for tracker, store in stores.items():
            results[tracker].append(bench.measure(tracker, "summarize", store, SUMMARY_RUNS, SUMMARY_EVENTS))
    print("| Tool | Summary query, s | CPU s |\n|---|---|---|")
    for tracker, each in results.items():
        print(f"| {tracker} | {median(each, 'wall_s'):.3f} | {median(each, 'cpu_s'):.3f} |")


def memory(bench, trackers, repeats):
    print("| Tool | Peak MiB, 1 million events | 10 million |\n|---|---|---|")
    for tracker in (each for each in ("emit", "log") if each in trackers):
        peaks = [bench.write_once(tracker, events)["peak_bytes"] / 2**20 for events in (10**6, 10**7)]
        print(f"| {tracker} | {peaks[0]:.0f} | {peaks[1]:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", required=True, type=lambda path: Path(path).absolute())
    parser.add_argument("--trackers", nargs="+", choices=EVENTS, default=list(EVENTS))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    parts = {"writing": writing, "summary": summary, "memory": memory}
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), options.peers_python)
        print("Network:", "none" if bench.offline else "reachable, since `unshare -n` is not allowed here")
        for part in options.parts:
            print(flush=True)
            parts[part](bench, options.trackers, options.repeats)


if __name__ == "__main__":
    main()
