"""Against a folder, and against an S3 server on loopback."""

import fcntl
import os
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import SimpleNamespace

import boto3
import pytest
from botocore.exceptions import ClientError
from botocore.loaders import create_loader
from moto.server import ThreadedMotoServer

import trainledger as tl
from tests.forging import forge, set_value
from trainledger.ledger.leaves.transfer import bucket as buckets
from trainledger.ledger.leaves.transfer import remote, s3, segments
from trainledger.ledger.store.reader import Ledger
from trainledger.ledger.store.writer import StreamWriter, events_as_batches


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:  # Or each client would parse the description of S3 again.
        patch.setattr("botocore.session.create_loader", cache(create_loader))
        yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def bucket(endpoint, monkeypatch):
    settings = {
        "ENDPOINT_URL": endpoint,
        "ACCESS_KEY_ID": "x",
        "SECRET_ACCESS_KEY": "x",
        "DEFAULT_REGION": "us-east-1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", endpoint)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return boto3.Session().resource("s3").create_bucket(Bucket=f"ledger-{secrets.token_hex(4)}")


@pytest.fixture(params=["folder", "s3"])
def url(request, tmp_path):
    return (
        tmp_path / "remote"
        if request.param == "folder"
        else f"s3://{request.getfixturevalue('bucket').name}/a/b"
    )


def record(folder, steps=3):
    with tl.start_run(folder) as run:
        for step in range(steps):
            run.log(step, {"x": step})
            run.commit()
    return tl.seal(folder)


def commits(folder):
    return tl.verify(folder).commits


def test_overlapping_pushes_give_one_whole_copy(tmp_path, monkeypatch):
    seal = record(tmp_path / "runs", 30)
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 1)
    with ThreadPoolExecutor(4) as threads:
        gained = list(threads.map(lambda _: tl.push(tmp_path / "runs", tmp_path / "copy"), range(4)))
    assert tl.verify(tmp_path / "copy", seal=seal).commits == sum(gained) == commits(tmp_path / "runs")


def test_an_empty_url_and_an_endpoint_with_no_scheme_are_refused(
    cli, bucket, endpoint, tmp_path, monkeypatch
):
    record(tmp_path / "runs")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", endpoint.removeprefix("http://"))
    for url, message in (("", "expected a folder"), (f"s3://{bucket.name}/a", "begins with http://")):
        outcome = cli("push", tmp_path / "runs", url)
        assert (outcome.status, message in outcome.err) == (2, True)


def test_only_what_is_new_is_copied_and_the_copy_verifies_against_the_seal(cli, url, tmp_path):
    source, copy = tmp_path / "source", tmp_path / "copy"
    record(source)
    assert tl.push(source, url) == tl.pull(url, copy) == (before := commits(source))
    assert (cli("push", source, url).out, cli("pull", url, copy).out) == (
        "There were no new events to copy.\n",
    ) * 2
    seal = record(source)
    assert tl.push(source, url) == tl.pull(url, copy) == commits(source) - before
    assert tl.verify(copy, seal=seal).commits_after_seal == 0


def test_an_interrupted_push_leaves_a_shorter_ledger_and_is_finished_by_the_next(url, tmp_path, monkeypatch):
    seal = record(tmp_path / "source")
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 1)
    read, reads = segments.read_range, iter(range(100))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(segments, "read_range", lambda *given: read(*given) * (1 // (next(reads) < 7)))
        tl.push(tmp_path / "source", url)
    partial = tl.pull(url, tmp_path / "copy")
    assert 0 < partial == commits(tmp_path / "copy") < commits(tmp_path / "source")
    with (Ledger(tmp_path / "copy").streams[0].folder / "scalars.arrows").open("ab") as file:
        file.write(b"left by an interrupted pull")
    assert (
        tl.push(tmp_path / "source", url)
        == tl.pull(url, tmp_path / "copy")
        == commits(tmp_path / "source") - partial
    )
    assert tl.verify(tmp_path / "copy", seal=seal).uncommitted_bytes == {}


def test_another_history_under_a_streams_name_is_refused_both_ways(url, tmp_path):
    seal = record(tmp_path / "source")
    tl.push(tmp_path / "source", url)
    assert forge(tmp_path / "source", tmp_path / "forged", set_value("scalars", "step", 9))
    for copying in (lambda: tl.push(tmp_path / "forged", url), lambda: tl.pull(url, tmp_path / "forged")):
        with pytest.raises(tl.BadInput, match="two histories"):
            copying()
    tl.pull(url, tmp_path / "copy")
    assert tl.seal(tmp_path / "copy") == seal


def test_a_push_that_loses_a_race_goes_on_from_the_winners_segment(bucket, tmp_path, monkeypatch):
    url, opening = f"s3://{bucket.name}", s3.S3Target.__init__
    record(tmp_path / "source")
    shorter = shutil.copytree(tmp_path / "source", tmp_path / "shorter")
    seal = record(tmp_path / "source")

    def listed_before_the_other_push(self, *given):
        monkeypatch.setattr(s3.S3Target, "__init__", opening)
        opening(self, *given)
        tl.push(shorter, url)

    monkeypatch.setattr(s3.S3Target, "__init__", listed_before_the_other_push)
    assert tl.push(tmp_path / "source", url) == commits(tmp_path / "source") - commits(shorter)
    tl.pull(url, tmp_path / "copy")
    assert tl.seal(tmp_path / "copy") == seal


def test_an_altered_object_is_not_written_and_bad_urls_are_explained(cli, bucket, tmp_path):
    record(tmp_path / "source")
    tl.push(tmp_path / "source", f"s3://{bucket.name}")
    (stored,) = bucket.objects.filter(Prefix="streams/")
    stored.put(Body=stored.get()["Body"].read()[:-1] + b"!")
    for url, status, message in [
        (f"s3://{bucket.name}", 1, "is not what its commit says"),
        (f"s3://{bucket.name}/nothing", 2, "holds no ledger"),
        ("s3://absent-bucket", 2, "NoSuchBucket"),
        ("gs://bucket", 2, "expected a folder, or s3://"),
    ]:
        outcome = cli("pull", url, tmp_path / "copy")
        assert outcome.status == status
        assert message in outcome.err
    assert commits(tmp_path / "copy") == 0


def steps_in(folder):
    return Ledger(folder).table("update")["step"].to_pylist()


def test_a_live_stream_is_copied_through_its_journals_and_their_folds(url, tmp_path):
    writer, copy = StreamWriter(tmp_path / "source"), tmp_path / "copy"
    for step in range(8):
        writer.commit(events_as_batches([tl.Update(step=step)], "r"), last=step in (4, 7))
        if step != 3:
            sealed = tl.seal(tmp_path / "source")
            assert tl.push(tmp_path / "source", url) == tl.pull(url, copy) == 1 + (step == 4)
            assert tl.verify(copy, seal=sealed).commits_after_seal == 0
            assert steps_in(copy) == list(range(step + 1))
    assert not list(copy.rglob("*.journal"))
    if isinstance(url, str):
        assert not [key for key in buckets.Bucket(url).sizes() if key.endswith(".journal")]


@pytest.mark.parametrize("folded", [False, True])
def test_a_copied_journal_is_never_replaced_by_other_events(url, tmp_path, folded):
    writer = StreamWriter(tmp_path / "source")
    for step in range(3):
        writer.commit(events_as_batches([tl.Update(step=step)], "r"))
    tl.push(tmp_path / "source", url)
    writer.commit(last=folded)
    forge(
        tmp_path / "source", tmp_path / "forged", set_value("update", "step", 9, lambda row: row["step"] == 2)
    )
    with pytest.raises(tl.BadInput, match="two histories"):
        tl.push(tmp_path / "forged", url)
    tl.pull(url, tmp_path / "copy")
    assert steps_in(tmp_path / "copy") == [0, 1, 2]


def test_large_blobs_are_carried_or_left_out(url, tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "PART_BYTES", 5 << 20)
    content = bytes(range(256)) * 40_000
    with tl.start_run(tmp_path / "source", run_id="r") as run:
        run.log_artifact(content, name="large")
        run.log_artifact(b"", name="empty")
    for pushed, pulled, absent in [(False, True, 2), (True, False, 2), (True, True, 0)]:
        tl.push(tmp_path / "source", url, blobs=pushed)
        tl.pull(url, tmp_path / "copy", blobs=pulled)
        assert len(tl.verify(tmp_path / "copy").absent) == absent
    (large,) = tl.artifacts(tmp_path / "copy", "r", "large", out=tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == content
    if isinstance(url, str):
        name = url.split("/")[2]
        assert (
            boto3.client("s3")
            .head_object(Bucket=name, Key=f"a/b/blobs/{large.digest}")["ETag"]
            .endswith('-2"')
        )


def test_a_damaged_blob_never_arrives_and_leaves_no_upload_behind(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "PART_BYTES", 1)
    with tl.start_run(tmp_path) as run:
        run.log_artifact(b"weights", name="x")
    next((tmp_path / "blobs").iterdir()).write_bytes(b"Weights")
    with pytest.raises(tl.CorruptLedger, match="which is not its name"):
        tl.push(tmp_path, f"s3://{bucket.name}")
    assert {each.key.split("/")[0] for each in bucket.objects.all()} == {"streams"}
    assert not list(bucket.multipart_uploads.all())


def test_following_copies_as_a_job_writes_outlasts_an_outage_and_ends_with_a_last_copy(
    url, tmp_path, monkeypatch
):
    writer, seen, send = StreamWriter(tmp_path / "source"), [], remote.Sender.send
    writer.commit(events_as_batches([tl.Update(step=0)], "r"))

    def between_rounds(seconds):
        tl.pull(url, tmp_path / "copy")
        seen.append(len(steps_in(tmp_path / "copy")))
        writer.commit(events_as_batches([tl.Update(step=len(seen))], "r"))
        if len(seen) == 4:
            raise KeyboardInterrupt

    def sending(sender, target):
        if len(seen) == 2 and sender._ledger.folder == tmp_path / "source":
            raise tl.WriteFailed("the network is down")
        send(sender, target)

    monkeypatch.setattr(remote, "time", SimpleNamespace(sleep=between_rounds))
    monkeypatch.setattr(remote.Sender, "send", sending)
    with pytest.warns(UserWarning, match="will try again: the network is down"):
        assert tl.push(tmp_path / "source", url, follow=True) == 5
    assert seen == [1, 2, 2, 4]


def test_the_file_that_a_copy_locks_holds_no_data(tmp_path, monkeypatch):
    """On an SMB mount a lock bars every other descriptor from its file."""
    locked = set()
    monkeypatch.setattr(fcntl, "flock", lambda descriptor, how: locked.add(os.fstat(descriptor).st_ino))
    record(tmp_path / "source")
    tl.push(tmp_path / "source", tmp_path / "copy")
    assert [path.stat().st_size for path in tmp_path.rglob("*") if path.stat().st_ino in locked] == [0]


@pytest.mark.parametrize("inside", ["streams", "streams/copy", "blobs/a/b", "seals/copy"])
def test_no_copy_is_made_among_a_ledgers_own_files(tmp_path, inside):
    tl.start_run(tmp_path).close()
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(tl.BadInput, match="lies among the files of the ledger"):
        tl.push(tmp_path, tmp_path / inside)
    assert sorted(tmp_path.rglob("*")) == before


def test_an_upload_that_meets_a_conflict_begins_again(bucket, monkeypatch):
    monkeypatch.setattr(buckets, "PART_BYTES", 1)
    store, tried = buckets.Bucket(f"s3://{bucket.name}"), []
    complete = store._client.complete_multipart_upload

    def conflicting(**request):
        tried.append(request["UploadId"])
        if request["UploadId"] == tried[0]:
            raise ClientError({"ResponseMetadata": {"HTTPStatusCode": 409}}, "CompleteMultipartUpload")
        return complete(**request)

    monkeypatch.setattr(store._client, "complete_multipart_upload", conflicting)
    store.put_chunks("blob", lambda: iter([b"content"]), 7)
    assert len(tried) == 2 and store.get("blob") == b"content"
    assert not list(bucket.multipart_uploads.all())


def test_an_export_is_never_merged_with_its_source(tmp_path):
    source, exported, other = (tmp_path / name for name in ("source", "exported", "other"))
    record(source), record(other), tl.export(source, exported)
    for copy, pair in ((tl.push, (exported, source)), (tl.pull, (source, exported))):
        with pytest.raises(tl.BadInput, match="count it twice"):
            copy(*pair)
    assert tl.push(exported, other) > 0 == tl.push(exported, other)
