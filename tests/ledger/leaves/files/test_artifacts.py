import hashlib
import os
import time

import pytest

import trainledger as tl
from tests.building import Builder
from tests.forging import forge, set_value
from trainledger.ledger.events.files import Artifact
from trainledger.ledger.store.large_blobs import reuse_blob, store_blob


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def blobs(ledger):
    return sorted(contents(ledger / "blobs").values())


@pytest.fixture
def ledger(tmp_path):
    (tmp_path / "model/deep").mkdir(parents=True)
    (tmp_path / "model/weights").write_bytes(b"weights")
    (tmp_path / "model/deep/link").symlink_to("../weights")
    (tmp_path / "model/deep/circle").symlink_to("..")
    with tl.start_run(tmp_path / "runs", run_id="job") as run:
        run.log_artifact(tmp_path / "model")
        run.log_artifact(str(tmp_path / "model/weights"), step=3)
        run.log_artifact("first é", name="../../notes")
        run.log_artifact(b"second", name="../../notes")
    return tmp_path / "runs"


def test_files_folders_text_and_bytes_come_back_and_a_name_never_becomes_a_path(cli, ledger, tmp_path):
    listed = cli("artifacts", ledger, "jo", "--format", "json").rows
    assert [
        (row["name"], row["version"], row["step"], row["size_bytes"], row["files"]) for row in listed
    ] == [
        ("model", 1, None, 14, 2),
        ("weights", 1, 3, 7, None),
        ("../../notes", 1, None, 8, None),
        ("../../notes", 2, None, 6, None),
    ]
    assert listed[1]["digest"] == hashlib.sha256(b"weights").hexdigest()
    assert blobs(ledger) == ["first é".encode(), b"second", b"weights"]
    out = tmp_path / "out"
    tl.annotate(ledger, "job", name="best")
    assert cli("artifacts", ledger, "best", "../../notes", "-o", out / "last").status == 0
    tl.artifacts(ledger, "job", "../../notes", out=out / "first", version=1)
    tl.artifacts(ledger, "job", "model", out=out / "m")
    assert contents(out) == {
        "last": b"second",
        "first": "first é".encode(),
        "m/weights": b"weights",
        "m/deep/link": b"weights",
    }
    for name in ("../../notes", "model"):
        assert "is a folder" in cli("artifacts", ledger, "job", name, "-o", out).err
    assert not list(tmp_path.rglob("notes"))


@pytest.mark.parametrize("path", ["../escape", "/escape", "a/../../escape", "", None])
def test_a_path_that_leaves_its_folder_is_refused(ledger, tmp_path, path):
    forge(
        ledger, tmp_path / "forged", set_value("artifact", "paths", ["fine", path], lambda row: row["paths"])
    )
    with pytest.raises(tl.CorruptLedger, match="not a path inside its folder"):
        tl.artifacts(tmp_path / "forged", "job", "model", out=tmp_path / "out/model")
    assert not contents(tmp_path / "out")


def test_a_changed_blob_fails_verify_and_is_never_written(ledger, tmp_path):
    (ledger / "blobs" / hashlib.sha256(b"second").hexdigest()).write_bytes(b"Second")
    for call in (
        lambda: tl.verify(ledger),
        lambda: tl.artifacts(ledger, "job", "../../notes", out=tmp_path / "out/x"),
    ):
        with pytest.raises(tl.CorruptLedger, match="which is not its name"):
            call()
    assert not contents(tmp_path / "out")


def test_bad_input_is_named_and_the_run_goes_on(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with tl.start_run(tmp_path / "runs", run_id="job") as run:
        for arguments, message in [
            (["absent.txt"], "not a file or a folder; to store text, give name="),
            ([tmp_path / "pipe"], "not a file or a folder"),
            ([b"bytes"], "expected name="),
            ([{"a": 1}, "config"], "found dict"),
        ]:
            with pytest.raises(tl.BadInput, match=message):
                run.log_artifact(*arguments)
        with pytest.warns(UserWarning, match=r"there is no file 'best\.pt'"):
            run.log_artifact("best.pt", name="best")
    with pytest.raises(tl.BadInput, match=r"has no artifact 'bets'.*best"):
        tl.artifacts(tmp_path / "runs", "job", "bets")


def state(ledger, step, **parts):
    stored = {part: store_blob(ledger, [content]) for part, content in parts.items()}
    return [tl.Checkpoint(part=part, step=step, kept=True, **each._asdict()) for part, each in stored.items()]


def test_pruning_keeps_every_event_and_every_blob_that_is_still_named(cli, tmp_path):
    with tl.start_run(tmp_path, run_id="job") as run:
        for step in range(3):
            for event in state(tmp_path, step, frozen=b"frozen", head=b"head %d" % step):
                run.emit(event)
        run.log_artifact(b"head 0", name="best")
    sealed = tl.seal(tmp_path)
    assert "Would free 6 bytes" in cli("prune", tmp_path, "--keep-last", 1, "--dry-run").err
    assert len(blobs(tmp_path)) == 4
    assert [(each.step, each.freed_bytes) for each in tl.prune(tmp_path, keep_last=1)] == [(0, 0), (1, 6)]
    assert blobs(tmp_path) == [b"frozen", b"head 0", b"head 2"]
    assert tl.verify(tmp_path, seal=sealed).absent == ("the checkpoint of run job at step 1",)
    tl.prune(tmp_path, keep_last=0, artifacts=["b*"])
    assert blobs(tmp_path) == []
    outcome = cli("verify", tmp_path, "--seal", sealed)
    assert (outcome.status, outcome.err.count("is absent")) == (0, 4)
    assert "was pruned" in cli("artifacts", tmp_path, "job", "best", "-o", tmp_path / "best").err


def test_the_last_state_is_a_whole_one_of_the_last_attempt(tmp_path):
    with Builder(tmp_path) as built:
        later_s = time.time() + 5
        first = built.run("job", state(tmp_path, 900, a=b"old a", b=b"old b"), start_s=later_s)
        events = [*state(tmp_path, 100, a=b"a", b=b"b"), *state(tmp_path, 200, a=b"half")]
        built.run("job", events, follows=first, start_s=later_s)
        built.run(
            "other", state(tmp_path, 0, a=b"other 0") + state(tmp_path, 1, a=b"other 1"), start_s=later_s
        )
    tl.prune(tmp_path, keep_last=1, runs=["jo"])
    assert blobs(tmp_path) == [b"a", b"b", b"half", b"other 0", b"other 1"]


def test_a_blob_whose_event_is_on_its_way_stays_and_old_leftovers_go(tmp_path):
    with tl.start_run(tmp_path) as run:
        digest, size_bytes = store_blob(tmp_path, [b"again"])
        run.emit(Artifact(name="x", digest=digest, size_bytes=size_bytes))
        run.commit()
        time.sleep(0.02)
        assert reuse_blob(tmp_path, digest)
        store_blob(tmp_path, [b"not named yet"])
        (tmp_path / "blobs/.draft-1").write_bytes(b"torn")
        for name in (".draft-1", store_blob(tmp_path, [b"never named"]).digest):
            os.utime(tmp_path / "blobs" / name, (0, 0))
        tl.prune(tmp_path, artifacts=["*"])
    assert blobs(tmp_path) == [b"again", b"not named yet"]
