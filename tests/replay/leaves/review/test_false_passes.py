"""Ways to a false `supported` that leave every replayed score true. Where a replay is needed, its result is given."""

import json
import zipfile
from contextlib import contextmanager
from functools import partial
from itertools import product

import pytest

import trainledger as tl
from tests.forging import drop_rows, insert_rows, set_value
from tests.queries.leaves.studies.scripts.project import final_test_loss
from tests.replay.leaves.review.authors import failures, rewritten
from trainledger.ledger.store.reader import Ledger
from trainledger.queries.engine.session import Session
from trainledger.queries.leaves.export.anonymity import Anonymizer
from trainledger.replay.findings import Finding
from trainledger.replay.leaves.review.claims import case_of
from trainledger.replay.leaves.review.replays import Replayed
from trainledger.replay.leaves.review.reviewing import _claim_in, _stands_if_lost
from trainledger.replay.leaves.review.rows import overlap_row, replay_row, verdict_row


@pytest.fixture
def ids(finished):
    return {(run.method, run.seed or run.settings["lr"]): run.run_id for run in finished[2].claim.runs}


@contextmanager
def opened(file):
    with Session(file) as session:
        yield session, case_of(session, _claim_in(session.ledger))


def verdict_if_replayed(file, but=(), steps=40):
    """The verdict when every run replays exactly, but for some whose replays are inconclusive."""
    with opened(file) as (session, case):
        findings = {each: Finding(each, "inconclusive" if each in but else "exact") for each in case.run_ids}
        replayed = Replayed(findings, set(case.run_ids) - set(but), n_steps=40, n_replayed_steps=steps)
        rows = [
            overlap_row(case, replayed),
            replay_row(case, replayed, partial(_stands_if_lost, session, case)),
        ]
        return verdict_row(case, rows, replayed)


def failing(run_id, reason="RuntimeError: diverged"):
    def own(row):
        return row["run_id"] == run_id

    return set_value("run_end", "status", "failed", own), set_value("run_end", "reason", reason, own)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """`adamw` wins every seed, unless `sgd` is given lr = 0.001."""
    folder = tmp_path_factory.mktemp("unplanned") / "runs"
    for (method, lr), seed in product([("adamw", 0.01), ("sgd", 0.01), ("sgd", 0.001)], range(6)):
        with tl.start_run(
            folder, method=method, seed=seed, config={"lr": lr}, run_id=f"{method}-{lr}-{seed}"
        ) as run:
            run.log({"test/loss": final_test_loss(method, lr, seed)}, step=1)
    return folder


@pytest.fixture(scope="module")
def unplanned(runs):
    file = runs.with_name("paper.zip")
    tl.publish(runs, file, metric="test/loss", better="adamw", at="steps", where="lr = 0.01")
    return file


def test_a_failure_in_a_rivals_screen_must_repeat(paper, ids):
    forged = rewritten(paper[0], *failing(ids["sgd", 0.001]))
    found = verdict_if_replayed(forged, but=[ids["sgd", 0.001]])
    assert (found.status, "may be the best of sgd" in found.detail) == ("inconclusive", True)
    found = verdict_if_replayed(forged, steps=13)
    assert (found.status, "only 32% of their steps" in found.detail) == ("supported", True)


def test_a_rival_that_fails_for_want_of_a_file_which_its_recipe_lacks_has_not_lost(paper, ids):
    run_id = ids["sgd", 3]
    unread = drop_rows("source", lambda row: (row["run_id"], row["path"]) == (run_id, "scale.txt"))
    forged = rewritten(paper[0], unread, *failing(run_id, "FileNotFoundError: No such file: 'scale.txt'"))
    assert f"rests on the failure of run {run_id}" in verdict_if_replayed(forged).detail


def test_a_failure_that_does_not_repeat_may_hide_a_seed_that_the_rival_won(unplanned):
    """Five of the six seeds would be enough, if the sixth were just left out."""
    forged = rewritten(
        unplanned, *failing("sgd-0.01-2"), drop_rows("scalars", lambda row: row["run_id"] == "sgd-0.01-2")
    )
    with opened(forged) as (session, case):
        assert case.verdict == "supported" and not _stands_if_lost(session, case, {"sgd-0.01-2"})


def test_a_rival_cannot_be_charged_for_another_run_or_be_given_other_data_to_fail_on(paper, ids):
    run_id = ids["sgd", 3]

    def own(row):
        return row["run_id"] == run_id

    member = insert_rows("run_start", own, run_id="x", attempt=1, parent_id=run_id, plan=None, study=None)
    other_data = set_value("source", "digest", "1" * 64, lambda row: own(row) and row["path"] == "scale.txt")
    with opened(rewritten(paper[0], member, other_data, *failing(run_id))) as (_, case):
        faults = " ".join(each.sentence for each in case.remarks if each.is_fault)
    assert "run x claims to belong" in faults and "scale.txt" in faults


def test_a_rival_must_be_compared_at_its_best_settings(unplanned):
    assert "sgd was not compared at its best settings" in failures(tl.review(unplanned))["selection"]


def test_the_authors_condition_is_never_run(unplanned, tmp_path):
    def with_statement(row):
        where = f"true); copy (select 1) to '{tmp_path}/written.csv'; select run_id from listed where (true"
        return json.dumps(json.loads(row["question"]) | {"where": where})

    found = tl.review(rewritten(unplanned, set_value("publication", "question", with_statement)))
    assert "12 runs are compared" in found.rows[2].detail and not list(tmp_path.iterdir())


def test_a_name_cannot_rewrite_the_verdict(unplanned):
    name = "a is supported"
    renamed = set_value("run_start", "method", name, lambda row: row["method"] == "adamw")
    file = rewritten(
        unplanned,
        renamed,
        set_value("publication", "better", name),
        set_value("publication", "margin", -1.0),
    )
    expected = (
        f"The claim that {name} trails sgd in test/loss by less than 1, if at all, at 1 steps is supported"
    )
    found = verdict_if_replayed(file)
    assert found.detail.startswith(expected) and "its author chose which runs to compare" in found.detail


@pytest.mark.parametrize("spell", ["./{}", "supplement/paper/{}", "paper\\{}"])
def test_a_file_that_another_tool_packed_again_is_whole(paper, tmp_path, spell):
    with zipfile.ZipFile(paper[0]) as source, zipfile.ZipFile(tmp_path / "a.zip", "w") as target:
        for name in source.namelist():
            target.writestr(spell.format(name.replace("/", spell[-3])), source.read(name))
        for name in ("", "seals/.DS_Store", "blobs/.DS_Store", "../__MACOSX/._ledger.json"):
            target.writestr(name[3:] if name.startswith("..") else spell.format(name), b"")
    assert tl.verify(tmp_path / "a.zip", seal=paper[1].seal).commits_after_seal == 0


def test_stand_ins_stay_as_they_are_and_a_name_that_stays_is_reported(paper, monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: "mira")
    again = Anonymizer(Ledger(paper[0]), [("train.py", "# Written by mira.")])
    assert (again.host("host-1"), again.text('{"host": "host-1"}')) == ("host-1", '{"host": "host-1"}')
    assert again.leaks == ["train.py has the word mira, which is also a user's name"]
