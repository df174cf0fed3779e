"""Jobs as real processes: killed, terminated, forked and crowded."""

import json
import os
import resource
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import trainledger as tl
from tests.building import rows
from trainledger.ledger.events.runs import RunStart
from trainledger.ledger.store import liveness
from trainledger.ledger.store.folder import create_ledger
from trainledger.ledger.store.writer import StreamWriter

CROWD = [sys.executable, str(Path(__file__).with_name("crowd.py"))]
PROGRESS = """
    select run_id, status, n_data, n_updates, steps from runs
    join budget using (run_id)
    left join (select run_id, max(step) + 1 as steps from updates group by run_id) using (run_id)
"""


def job(folder, body, **options):
    (folder / "job.py").write_text(
        "import os, signal, sys, time\nimport trainledger as tl\n" + textwrap.dedent(body)
    )
    return subprocess.run([sys.executable, "job.py"], cwd=folder, capture_output=True, timeout=60, **options)


@pytest.mark.leaf
def test_200_kills_lose_no_committed_event_and_queries_meanwhile_are_consistent(tmp_path):
    create_ledger(tmp_path / "runs")
    with subprocess.Popen([*CROWD, str(tmp_path / "runs"), "100", "2", "2"], stdout=subprocess.PIPE) as crowd:
        earlier = {}
        while crowd.poll() is None and len(earlier) < 60:
            tl.push(tmp_path / "runs", tmp_path / "copy")
            for row in rows(tmp_path / "runs", PROGRESS):
                updates = row["n_updates"] or 0
                assert updates == (row["steps"] or 0) >= earlier.get(row["run_id"], 0)
                assert (row["n_data"] or 0) - 3 * updates in (0, 3)
                earlier[row["run_id"]] = updates
        acknowledged = json.loads(crowd.communicate()[0])
    assert len(acknowledged) == tl.verify(tmp_path / "runs").streams == 200
    tl.push(tmp_path / "runs", tmp_path / "copy")
    assert tl.seal(tmp_path / "copy") == tl.seal(tmp_path / "runs")
    found = {row["run_id"]: row for row in rows(tmp_path / "runs", PROGRESS)}
    for run_id, step in acknowledged.items():
        assert found[run_id]["n_updates"] == found[run_id]["steps"] > step
        assert found[run_id]["status"] == "interrupted"


def test_32_jobs_start_in_one_clock_tick_and_10_are_killed(tmp_path):
    subprocess.run([*CROWD, str(tmp_path / "runs"), "1", "32", "10"], check=True, capture_output=True)
    assert tl.verify(tmp_path / "runs").streams == 32
    assert rows(tmp_path / "runs", "select status, count(*) as n from runs group by all order by all") == [
        {"status": "completed", "n": 22},
        {"status": "interrupted", "n": 10},
    ]


def test_a_job_on_another_machine_is_interrupted_once_it_falls_silent(tmp_path, monkeypatch):
    with tl.start_run(tmp_path), monkeypatch.context() as patch:
        patch.setattr(liveness, "_machine", lambda pid: "elsewhere")
        assert rows(tmp_path, "select status from runs") == [{"status": "running"}]
        patch.setattr(liveness, "SILENCE_LIMIT_S", 0)
        assert rows(tmp_path, "select status from runs") == [{"status": "interrupted"}]


@pytest.mark.parametrize(
    ("before", "after", "returncode", "status"),
    [
        ("", "pass", 0, "completed"),
        ("", "1 / 0", 1, "failed"),
        (
            "",
            "run.before_close(lambda: (os.kill(os.getpid(), 15), time.sleep(30))); run.close()",
            -15,
            "terminated",
        ),
        ("", "os.kill(os.getpid(), signal.SIGTERM); time.sleep(30)", -signal.SIGTERM, "terminated"),
        (
            "signal.signal(15, lambda *_: sys.exit(7))",
            "os.kill(os.getpid(), 15); time.sleep(30)",
            7,
            "terminated",
        ),
    ],
    ids=["exit", "exception", "sigterm while closing", "sigterm", "own handler"],
)
def test_a_run_never_closed_ends_as_its_process_did(tmp_path, before, after, returncode, status):
    for name in ("replay", "queries"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the job has modules of these names')")
    done = job(tmp_path, f"{before}\nrun = tl.start_run('runs')\nrun.log(0, {{'x': 1}})\n{after}")
    assert done.returncode == returncode, done.stderr
    assert rows(tmp_path / "runs", "select status, value from runs join metrics using (run_id)") == [
        {"status": status, "value": 1}
    ]


def test_a_forked_child_is_refused_or_has_its_own_stream_and_never_flushes_its_parents(tmp_path):
    body = """
        import multiprocessing
        def own_run():
            tl.start_run("runs", name="child").log(0, {"child": 1})
        with tl.start_run("runs", name="parent") as run:
            run.log(0, {"parent": 1})
            if not os.fork():
                try:
                    run.log(1, {"parent": 2})
                except tl.BadInput as error:
                    print(error)
                sys.exit()
            os.wait()
            child = multiprocessing.get_context("fork").Process(target=own_run)
            child.start()
            child.join()
    """
    assert b"forked from" in job(tmp_path, body, check=True).stdout
    sql = "select runs.name as run, status, metrics.name from runs join metrics using (run_id) order by all"
    assert [tuple(row.values()) for row in rows(tmp_path / "runs", sql)] == [
        ("child", "completed", "child"),
        ("parent", "completed", "parent"),
    ]
    assert tl.verify(tmp_path / "runs").streams == 2


def test_odd_names_stay_text_under_the_c_locale(tmp_path):
    names = ["MAP@k", "𝔼(X)", 'it\'s "so"', "../../x", "<script>", "=1+1", "a>b"]
    plain = {"env": os.environ | {"LANG": "C", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}}
    body = f"x = {names!a}\ntl.start_run('runs', run_id=x[3], order=x).log(0, dict.fromkeys(x, 1))"
    job(tmp_path, body, check=True, **plain)
    sql = 'select "order", list(metrics.name) as names from runs join metrics using (run_id) group by all'
    command = [sys.executable, "-m", "trainledger", "sql", tmp_path / "runs", sql, "--format", "json"]
    (row,) = json.loads(subprocess.run(command, capture_output=True, check=True, **plain).stdout)
    assert row["order"] == names
    assert sorted(row["names"]) == sorted(names)
    assert {path.name for path in tmp_path.iterdir()} == {"job.py", "runs"}


@pytest.mark.leaf
def test_listing_30000_runs_reads_no_exposures_and_needs_few_files(tmp_path):
    from trainledger.ledger.leaves.studies.recorder import Recorder

    create_ledger(tmp_path)
    for stream in range(30):
        recorder = Recorder(StreamWriter(tmp_path).commit)
        numbers = range(1000 * stream, 1000 * (stream + 1))
        own = recorder.add_runs(list(map(str, numbers)), numbers)
        recorder.emit(RunStart, own, {"seed": np.array(numbers)})
        recorder.emit(tl.Exposure, own, {"examples": 1})
        recorder.flush()
    for file in tmp_path.glob("streams/*/exposure.arrows"):
        file.write_bytes(b"unreadable")
    command = [sys.executable, "-m", "trainledger", "sql", tmp_path, "select count(distinct seed) from runs"]
    done = subprocess.run(
        command,
        capture_output=True,
        check=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24)),
    )
    assert b"30000" in done.stdout
