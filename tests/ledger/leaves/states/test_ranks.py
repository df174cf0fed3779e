"""Jobs on two gloo ranks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import trainledger as tl
from tests.jobs import audit_in_process


def on_two_ranks(folder, *jobs):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    script = Path(__file__).with_name("ranks.py")
    ranks = [
        subprocess.Popen([sys.executable, script, folder, rank, *jobs], env=environment) for rank in "01"
    ]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


def test_plain_sharded_and_resumed_jobs_and_both_trainers(tmp_path, ask):
    """They are one test, since the ranks take longer to start than to do all of it."""
    for extra in ("lightning", "transformers"):
        pytest.importorskip(extra)
    on_two_ranks(tmp_path, "padded", "resumed", "sharded", "transformers", "lightning")
    counts = "select run_id, n_data, n_backward, n_updates, n_eval from {} where n_data > 0 order by 1"
    assert ask(counts.format("budget_lineage")) == [
        ("both", 22, 22, 3, None),
        ("kept", 40, 40, 10, None),
        ("lightning", 40, 40, 4, 2),
        ("sharded", 20, 20, 2, None),
        ("transformers", 40, 40, 4, 2),
        ("unbroken", 40, 40, 10, None),
    ]
    assert [row[3] for row in ask(counts.format("budget"))] == [3, 11, 4, 2, 4, 10]
    assert ask(
        "select presented_examples, distinct_examples from distinct_examples where run_id = 'both'"
    ) == [(22, 21)]
    assert ask("select run_id, missing_ranks from runs where missing_ranks > 0") == [("lonely", 1)]
    agreement = (
        "select step, count(*), count(distinct digest) from checkpoints where part = 'weight' group by 1"
    )
    assert sorted(ask(agreement)) == [(0, 2, 1), (3, 2, 1)]
    assert ask("select flops from budget where run_id = 'sharded'") == [(2 * 20 * (2 * 4 * 6 + 3 * 6 * 2),)]
    # Each trainer's two ranks ended with the same weights, and running it again trained no further.
    last = "select run_id, count(distinct attempt), count(distinct (part, digest)) = count(distinct part) from checkpoints"
    assert ask(
        f"{last} where step = 4 and part like 'model/%' and run_id in ('lightning', 'transformers') group by 1 order by 1"
    ) == [("lightning", 2, True), ("transformers", 2, True)]
    assert tl.diff(tmp_path / "runs", "kept", "unbroken") is None
    finding = audit_in_process(
        tmp_path / "runs", "kept", lambda: on_two_ranks(tmp_path, "kept"), steps=(6, 9)
    )
    assert finding.verdict == "exact", finding.detail
