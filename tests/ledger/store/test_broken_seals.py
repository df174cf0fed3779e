"""No reader takes a ledger for whole once something that its seal covers is gone."""

import shutil

import pytest

import trainledger as tl
from tests.building import Builder
from trainledger.ledger.events.work import Update
from trainledger.ledger.store.reader import Ledger


@pytest.fixture
def sealed(tmp_path):
    for run_id in ("kept", "lost"):
        with Builder(tmp_path / "runs") as stream:
            stream.run(run_id, [Update(step=0)], method=run_id)
    tl.seal(tmp_path / "runs")
    return tmp_path / "runs"


def lost_stream(ledger):
    return next(each.folder for each in Ledger(ledger).streams if not each.may_hold({"kept"}))


def remove(ledger):
    shutil.rmtree(lost_stream(ledger))


def cut_short(ledger):
    (lost_stream(ledger) / "commits.log").write_bytes(b"")


def edit_the_seal(ledger):
    (seal,) = ledger.glob("seals/*")
    seal.write_text('{"format":1,"heads":[]}')


@pytest.mark.leaf
@pytest.mark.parametrize("damage", [remove, cut_short, edit_the_seal])
def test_every_command_says_that_the_seal_is_broken(sealed, cli, tmp_path, damage):
    damage(sealed)
    for command, *arguments in (
        ["list"],
        ["sql", "from runs"],
        ["compare", "--metric", "loss"],
        ["check"],
        ["tail"],
        ["artifacts", "kept"],
        ["diff", "kept", "kept"],
        ["audit", "--run", "kept", "--", "true"],
        ["export", tmp_path / "out"],
        ["seal"],
        ["verify"],
    ):
        outcome = cli(command, sealed, *arguments)
        assert (outcome.status, outcome.out) == (1, ""), command
        assert "the seal is broken" in outcome.err


def test_python_says_so_on_opening_and_on_refreshing_and_reads_the_rest_when_asked(sealed):
    connection = tl.connect(sealed)
    remove(sealed)
    for read in (lambda: tl.refresh(connection), lambda: tl.connect(sealed), lambda: tl.list_runs(sealed)):
        with pytest.raises(tl.CorruptLedger, match="the seal is broken"):
            read()
    with pytest.warns(match="the seal is broken"):
        assert tl.connect(sealed, skip_damaged=True).sql("select run_id from runs").fetchall() == [("kept",)]


def test_a_job_can_still_be_logged_and_later_commits_break_nothing(sealed):
    covered = lost_stream(sealed)
    with tl.start_run(sealed, run_id="later") as run:
        run.log({"loss": 1.0})
    assert Ledger(sealed).broken_seals() == {}
    shutil.rmtree(covered)
    with tl.start_run(sealed, run_id="later") as run:
        run.log({"loss": 2.0})
    assert len(Ledger(sealed, on_damage="list").broken_seals()) == 1
