"""What `check` points out in ordinary jobs, and what it leaves alone."""

import math

import trainledger as tl
from tests.building import Builder
from trainledger.ledger.events.work import Scalars


def batches(letters, first_step=0):
    """A capital letter is a short last batch."""
    return [
        tl.Exposure(step=step, examples=1 if letter.isupper() else 8, data_digest=letter)
        for step, letter in enumerate(letters, first_step)
    ]


def test_each_fault_is_a_notice_and_harmless_jobs_get_none(tmp_path, cli):
    with Builder(tmp_path) as ledger:
        ledger.run("epochs", batches("abcabcab"))
        ledger.run("shuffled", batches("abccabbac"))
        ledger.run("short last", batches("abZcdZef"))
        ledger.run("two passes", [each for each in batches("abc") for _ in range(2)])
        ledger.run("resumed", [*batches("abcd"), Scalars(3, ("loss",), (math.nan,))], status="failed")
        ledger.run("resumed", batches("cde", 2), resume_from=2, start_s=5)
        ledger.run(
            "overflow", [tl.Update(loss=math.inf, skipped=True), Scalars(0, ("loss", "norm"), (1, math.inf))]
        )
        ledger.run("workers", batches("aabbcc"))
        ledger.run("stuck", batches("aaa"))
        ledger.run("rewound", batches("abc"), status="failed")
        ledger.run("rewound", batches("abcd", 3), resume_from=3, start_s=5)
        for rank in range(2):
            ledger.run("sharded", batches(["abcd", "cdab"][rank]), rank=rank, world_size=2)
            ledger.run("unsharded", batches("abc"), rank=rank, world_size=2)
        for run_id in ("diverged", "hidden"):
            losses = [
                Scalars(step, ("train/Loss",), (value,)) for step, value in enumerate([1, math.inf, math.nan])
            ]
            ledger.run(run_id, losses, status="failed")
    tl.annotate(tmp_path, "hidden", hide=True)
    listed = cli("check", tmp_path, "--offenders", "--format", "json")
    assert listed.status == 0
    found = {(row["check"], row["run_id"]): row["detail"] for row in listed.rows}
    expected = {
        (
            "repeated_batches",
            "workers",
        ): "1 of 6 batches came again before the rest of the data had its turn. Step 1 has",
        ("repeated_batches", "stuck"): "2 of 3 batches repeat the first",
        ("repeated_batches", "rewound"): "Step 3 has the batch of step 0",
        ("rank_overlap", "unsharded"): "in 3 of 3 steps, first ranks 0 and 1 at step 0",
        ("finite_losses", "diverged"): "2 of 3 losses are not finite. First, train/Loss was inf at step 1",
    }
    assert found.keys() == expected.keys() and all(expected[key] in found[key] for key in found)
    strict = cli("check", tmp_path, "--strict", "--format", "json")
    assert strict.status == 1 and [row["status"] for row in strict.rows[-3:]] == 3 * ["notice"]
    assert [each.status for each in tl.check(tmp_path, runs=["sharded"])[-3:]] == [
        "pass",
        "pass",
        "not_applicable",
    ]
