"""Damage is never silent, and never takes healthy streams with it."""

import shutil

import pytest

import trainledger as tl
from tests.building import Builder

COUNT = "select count(*) as n from budget"


def flip(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


DAMAGES = {
    "a flipped event": lambda stream: flip(stream / "update.arrows", -20),
    "a flipped commit": lambda stream: flip(stream / "commits.log", 100),
    "a file cut short": lambda stream: (stream / "update.arrows").write_bytes(b""),
    "a missing file": lambda stream: (stream / "run_start.arrows").unlink(),
    "a missing log": lambda stream: (stream / "commits.log").unlink(),
}


@pytest.fixture
def runs(tmp_path):
    for name in "abc":
        with Builder(tmp_path / "runs") as built:
            built.run(name, [tl.Update(step=0)])
    tl.seal(tmp_path / "runs")
    return tmp_path / "runs"


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.leaf
def test_the_error_names_the_way_on_and_push_copies_the_rest(cli, runs, tmp_path, damage):
    DAMAGES[damage](first := min((runs / "streams").iterdir()))
    refused = cli("sql", runs, "select count(*) from updates, run_starts")
    assert refused.status == 1
    assert all(word in refused.err for word in (first.name, "--skip-damaged", "trainledger push"))
    with pytest.warns(UserWarning, match=f"left out the damaged stream {first.name}"):
        assert cli(
            "sql", runs, "select count(*) as n from updates", "--skip-damaged", "--format", "json"
        ).rows == [{"n": 2}]
    pushed = cli("push", runs, tmp_path / "copy")
    assert (pushed.status, first.name in pushed.err) == (1, True)
    copied = tl.verify(tmp_path / "copy")
    assert (copied.streams, copied.seals) == (2, 0)


@pytest.mark.leaf
def test_skipping_never_turns_a_failed_check_into_a_pass(cli, runs, tmp_path):
    sealed = tl.seal(runs)
    DAMAGES["a flipped event"](min((runs / "streams").iterdir()))
    with pytest.warns(UserWarning, match="damaged stream"):
        assert cli("verify", runs, "--skip-damaged").status == 1
        assert "covers a damaged stream" in cli("verify", runs, "--skip-damaged", "--seal", sealed).err
        assert cli("export", runs, tmp_path / "rest", "--skip-damaged").status == 0
        assert tl.connect(runs, skip_damaged=True).sql(COUNT).fetchall() == [(2,)]
    assert tl.connect(tmp_path / "rest").sql("select n_runs, n_damaged_streams from exports").fetchall() == [
        (2, 1)
    ]
    assert cli("export", runs, tmp_path / "all").status == 1
    assert cli("prune", runs, "--skip-damaged").status == 2


def test_stray_files_are_no_streams_but_a_renamed_stream_is_not_lost_in_silence(runs):
    for name in ("Thumbs.db", "readme", "@eaDir/thumb"):
        (runs / "streams" / name).parent.mkdir(exist_ok=True)
        (runs / "streams" / name).write_text("x")
    assert tl.verify(runs).streams == 3
    shutil.copytree(min(runs.glob("streams/2*")), runs / "streams/Copy of it")
    with pytest.raises(tl.CorruptLedger, match="Copy of it: holds a stream"):
        tl.verify(runs)


def test_a_plain_copy_of_a_slow_live_job_reads_as_far_as_it_is_whole(tmp_path):
    with tl.start_run(tmp_path / "runs") as run:
        for step in range(3):
            run.log(step, {"loss": 1})
            run.commit()

        def copy_as_the_job_goes_on(source, target):
            run.log({"loss": 1})
            run.commit()
            shutil.copy(source, target)

        shutil.copytree(tmp_path / "runs", tmp_path / "copy", copy_function=copy_as_the_job_goes_on)
    tl.verify(tmp_path / "copy")
    steps = [step for (step,) in tl.connect(tmp_path / "copy").sql("select step from metrics").fetchall()]
    assert steps == list(range(len(steps))) and len(steps) > 3
