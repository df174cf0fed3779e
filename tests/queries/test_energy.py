import socket
from itertools import pairwise

import numpy as np
import pytest

import trainledger as tl
from tests.building import SECOND_NS, Builder
from trainledger.ledger.events.energy import Energy, Meter
from trainledger.ledger.events.runs import Environment
from trainledger.queries.engine.connection import query

WALL = Meter(meter="wall", grade="calibrated", boundary="host", calibration="certificate 7")


def readings(meter, times_s, watts, skipped=()):
    return [
        Energy(
            meter=meter,
            start_ns=round(t0 * SECOND_NS),
            end_ns=round(t1 * SECOND_NS),
            energy_uj=None if t0 in skipped else round((w0 + w1) / 2 * (t1 - t0) * 1e6),
            start_w=w0,
            end_w=w1,
        )
        for (t0, w0), (t1, w1) in pairwise(zip(times_s, watts, strict=True))
    ]


def rows(folder, sql):
    return [tuple(row.values()) for row in query(folder, sql).to_pylist()]


def test_shares_agree_with_a_fine_grid(tmp_path):
    random = np.random.default_rng(0)
    times_s, watts, skipped = list(range(5, 95)), random.uniform(10, 400, 90).tolist(), {20, 21, 50, 53}
    starts = random.integers(0, 400, 30)
    spans = {f"r{i}": (start / 4, (start + random.integers(1, 30)) / 4) for i, start in enumerate(starts)}
    with Builder(tmp_path) as ledger:
        ledger.events([WALL, *readings("wall", times_s, watts, skipped)])
        for run_id, (start_s, end_s) in spans.items():
            ledger.run(run_id, start_s=start_s, end_s=end_s)
    grid = np.arange(0, 110, 0.25) + 0.125
    measured = (grid > 5) & (grid < 94) & ~np.isin(np.floor(grid), list(skipped))
    inside = {run_id: (grid > start_s) & (grid < end_s) for run_id, (start_s, end_s) in spans.items()}
    n_runs = sum(inside.values())
    found = rows(tmp_path, "select run_id, joules, coverage, n_gaps, apportioned from run_meter_energy")
    assert {row[0] for row in found} == {run_id for run_id in spans if (inside[run_id] & measured).any()}
    for run_id, joules, coverage, n_gaps, apportioned in found:
        seen, covered = inside[run_id] & measured, measured[inside[run_id]]
        assert joules == pytest.approx((np.interp(grid[seen], times_s, watts) / n_runs[seen]).sum() / 4)
        assert coverage == pytest.approx(covered.mean())
        assert n_gaps == (np.diff(covered.astype(int), prepend=1) == -1).sum()
        assert apportioned == (n_runs[seen] > 1).any()
    assert {row[3] > 0 for row in found} == {row[4] for row in found} == {True, False}


def test_only_a_calibrated_meter_fills_the_budget(tmp_path):
    others = [
        Meter(meter="chip", grade="on_chip", host=socket.gethostname()),
        Meter(meter="far", grade="on_chip", host="another host"),
        Meter(meter="plug", grade="calibrated", boundary="host"),
    ]
    with Builder(tmp_path) as ledger:
        ledger.events([WALL, *readings("wall", [0, 10], [0, 100]), *others])
        ledger.events(each for meter in others for each in readings(meter.meter, [0, 20], [3, 3]))
        ledger.run("covered", start_s=2, end_s=4)
        ledger.run("late", start_s=9, end_s=11)
    assert dict(rows(tmp_path, "select run_id, energy_j from budget")) == {"covered": 60, "late": None}
    late = "select meter, grade, joules, coverage from run_meter_energy where run_id = 'late' order by meter"
    assert rows(tmp_path, late) == [
        ("chip", "on_chip", 6, 1),
        ("plug", "uncalibrated", 6, 1),
        ("wall", "calibrated", 95, 0.5),
    ]


def test_a_counter_that_several_processes_read_counts_once(tmp_path):
    with Builder(tmp_path) as ledger:
        for times_s in ([0, 1, 2, 3], [0.25, 1.25, 2.25, 3.25, 4.25], [1.5, 1.75], [4, 5], [0, 1]):
            ledger.events([Meter(meter="chip", grade="on_chip")])
            ledger.events(
                Energy(
                    meter="chip", start_ns=int(t0 * 1e9), end_ns=int(t1 * 1e9), energy_uj=int(8e6 * (t1 - t0))
                )
                for t0, t1 in pairwise(times_s)
            )
    assert rows(tmp_path, "select joules, seconds, n_gaps from meter_energy") == [(40, 5, 0)]


def test_a_gpu_counts_only_for_the_jobs_that_could_see_it(tmp_path):
    with Builder(tmp_path) as ledger:
        for attempt, (run_id, watts) in enumerate([("a", 300), ("b", 100), ("on the CPU", None)], 10**6):
            ledger.run(run_id, [Environment("h", "x86", "{}", rules=3)], attempt=attempt, end_s=2, role="job")
            if watts:
                gpu = Meter(meter=f"GPU-{run_id}", grade="on_chip", used_by=attempt)
                ledger.events([gpu, *readings(gpu.meter, [0, 2], [watts, watts])])
    found = rows(tmp_path, "select run_id, meter, joules, apportioned from run_meter_energy order by all")
    assert found == [("a", "GPU-a", 600, False), ("b", "GPU-b", 200, False)]


@pytest.mark.leaf
def test_an_export_does_not_charge_a_run_for_those_that_it_left_out(tmp_path):
    with Builder(tmp_path / "all") as ledger:
        ledger.events([WALL, *readings("wall", [0, 10], [100, 100])])
        for run_id in "ab":
            ledger.run(run_id, start_s=2, end_s=4)
    tl.export(tmp_path / "all", tmp_path / "whole")
    tl.export(tmp_path / "all", tmp_path / "part", where="run_id = 'a'")
    energy = "select energy_j, energy_apportioned_j from run_energy where run_id = 'a'"
    assert rows(tmp_path / "all", energy) == rows(tmp_path / "whole", energy) == [(None, 100)]
    assert rows(tmp_path / "part", energy) == []
