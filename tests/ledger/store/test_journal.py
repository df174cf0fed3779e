"""Small commits go to a journal, and folding it changes no event, no seal and no reader's answer."""

import json
import math
import random
import shutil
import struct
import threading
import time

import msgspec
import numpy as np
import pytest

import trainledger as tl
from tests.forging import forge, set_value
from trainledger.ledger.events.runs import RunStart
from trainledger.ledger.events.work import Forward, Scalars, Update
from trainledger.ledger.store import journal, stream
from trainledger.ledger.store import writer as writing
from trainledger.ledger.store.commits import LOG, encode_commit
from trainledger.ledger.store.reader import Ledger
from trainledger.ledger.store.rows import by_kind, to_row
from trainledger.ledger.store.writer import StreamWriter, batches_of, events_as_batches

JOURNAL = "000000000002.journal"
LOSSES = [0.5, 0.25, 0.125, 4.0, -math.inf]


def losses(ledger):
    return ledger.table("update")["loss"].to_pylist()


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def rewrite_journal(writer, edit):
    """Each entry goes through `edit`, and the hashes are made right again."""
    entries = [json.loads(line[65:]) for line in (writer.folder / JOURNAL).read_bytes().splitlines()]
    previous, lines = entries[0]["previous"], []
    for entry in entries:
        edit(entry)
        previous, line = encode_commit(journal.Entry(entry["time_ns"], previous, entry["rows"]))
        lines.append(line)
    (writer.folder / JOURNAL).write_bytes(b"".join(lines))


def test_a_step_in_a_commit_of_its_own_is_cheap_and_the_journal_stays_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "JOURNAL_BYTES", 200_000)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    draw, longest = random.Random(0), 0
    with tl.start_run(tmp_path) as run:
        for step in range(1500):
            run.log(step, {name: struct.unpack("f", struct.pack("f", draw.random()))[0] for name in "abcde"})
            run.commit()
            if step % 50 == 0:
                longest = max(longest, sum(path.stat().st_size for path in tmp_path.glob("*/*/*.journal")))
    assert 150_000 < longest <= 200_000
    assert size_of(tmp_path) < 60 * 1500
    assert Ledger(tmp_path).table("scalars")["step"].to_pylist() == list(range(1500))


@pytest.mark.parametrize("odd_text", ["\udcff", "é", np.str_("x")])
def test_every_value_keeps_its_bits_in_the_journal_and_after_it(writer, folder, odd_text):
    floats = (-math.nan, math.nan, math.inf, -0.0, 5e-324, 1e22, 0.1, None)
    events = [
        Scalars(0, ("", "\n\0", "𝔼", odd_text, "7ff8000000000000", "f", "g", "h"), floats),
        Forward(examples=2**63 - 1, flops=10**38 - 1),
        RunStart(seed=2**64 - 1),
    ]

    def check(copies):
        ledger = Ledger(folder)
        for values in ledger.table("scalars")["values"].to_pylist():
            assert (struct.pack("7d", *values[:7]), values[7]) == (struct.pack("7d", *floats[:7]), None)
        for tag in ("scalars", "forward", "run_start"):
            found = ledger.table(tag).drop_columns(["attempt", "time_ns"]).to_pylist()
            assert repr(found) == repr(found[:1] * copies)

    rows = [to_row(event, 0) for event in events]
    for _ in range(2):
        writer.commit(batches_of(rows, "r", 1))
    writer.commit_rows(by_kind(rows, "r", 1))
    by_columns, by_rows = next(writer.folder.glob("*.journal")).read_bytes().splitlines()
    assert by_rows.partition(b'"rows":')[2] == by_columns.partition(b'"rows":')[2] != b""
    assert Ledger(folder).streams[0].tail.rows == {"scalars": 2, "forward": 2, "run_start": 2}
    check(3)
    writer.commit(events_as_batches(events, "r"), last=True)
    check(4)


@pytest.mark.leaf
def test_a_reader_keeps_its_snapshot_when_the_journal_is_folded_under_it(live, folder):
    from trainledger.ledger.leaves.streaming.following import Follower

    ledger, follower, connection = Ledger(folder), Follower(Ledger(folder)), tl.connect(folder)
    live.commit(events_as_batches([Update(loss=9.0)], "r"), last=True)
    assert not (live.folder / JOURNAL).exists()
    assert (
        losses(ledger)
        == [loss for (loss,) in connection.sql("select loss from updates").fetchall()]
        == LOSSES
    )
    assert ledger.refresh() and losses(ledger) == [*LOSSES, 9.0]
    assert [row["loss"] for row in follower.news()] == [9.0]


def test_a_fold_between_reading_the_log_and_the_journal_loses_nothing(live, folder, monkeypatch):
    stamp_of = stream.stamp_of

    def folding_first(path):
        if path.endswith(JOURNAL):
            live.commit(last=True)
        return stamp_of(path)

    monkeypatch.setattr(stream, "stamp_of", folding_first)
    assert losses(Ledger(folder)) == LOSSES


def test_a_seal_of_a_live_stream_holds_after_folding_and_counts_later_commits(live, folder, sealed):
    assert tl.verify(folder, seal=sealed).commits_after_seal == 0
    live.commit(events_as_batches([Update(loss=9.0)], "r"))
    assert tl.verify(folder, seal=sealed).commits_after_seal == 1
    live.commit(last=True)
    found = tl.verify(folder, seal=sealed)
    assert (found.commits, found.commits_after_seal) == (7, 2)


@pytest.mark.parametrize("folded", [False, True])
def test_a_sealed_journal_cannot_be_changed(live, folder, sealed, tmp_path, folded):
    if folded:
        live.commit(last=True)
    forge(folder, tmp_path / "forged", set_value("update", "loss", 1.0, lambda row: row["step"] == 3))
    shutil.copy(folder / "seals" / f"{sealed}.json", tmp_path / "forged/seals")
    with pytest.raises(tl.CorruptLedger, match="the events of those have changed"):
        tl.verify(tmp_path / "forged", seal=sealed)


@pytest.mark.parametrize(
    "edit",
    [
        lambda entry: entry.update(time_ns=1),
        lambda entry: entry["rows"].update(update=entry["rows"]["update"] * 2) if "é" in str(entry) else None,
    ],
)
def test_nothing_can_be_slipped_into_a_sealed_commit(live, folder, sealed, edit):
    rewrite_journal(live, edit)
    with pytest.raises(tl.CorruptLedger, match="have changed"):
        tl.verify(folder, seal=sealed)


def test_a_torn_journal_reads_as_far_as_it_is_whole_and_a_seal_shows_the_loss(live, folder, sealed):
    *whole, last = (live.folder / JOURNAL).read_bytes().splitlines(keepends=True)
    for cut in range(1, len(last), 13):
        for tail in (last[:cut], last[:cut].ljust(len(last), b"\0")):
            (live.folder / JOURNAL).write_bytes(b"".join([*whole, tail]))
            assert losses(torn := Ledger(folder, on_damage="list")) == LOSSES[:4]
            assert torn.streams[0].uncommitted_bytes() == len(tail)
    with pytest.raises(tl.CorruptLedger, match="3 more in its journal, but the ledger has 2"):
        tl.verify(folder)


@pytest.mark.parametrize(
    "rows",
    [
        {"../x": [["r"]]},
        {"update": [["r", 1]]},
        {"update": [[7]]},
        {"update": [["r", 2**63, 0, 0, "t", None, 0, 0.5, False]]},
        {"update": [["r", 1, 0, 0, "t", None, 0.5, 0.5, False]]},
        {"update": [["r", 1, 0, 0, "t", None, 0, "NaN", False]]},
        {"update": [["r", 1, 0, 0, ["t"], None, 0, 0.5, False]]},
    ],
)
def test_rows_that_do_not_fit_their_kind_are_refused(live, folder, rows):
    rewrite_journal(live, lambda entry: entry.update(rows=rows))
    with pytest.raises(tl.CorruptLedger, match=JOURNAL):
        tl.verify(folder)


def test_a_commit_that_leaves_a_run_off_its_list_fails_verify(writer, folder):
    first, second = Ledger(folder).streams[0].links()
    lying = msgspec.structs.replace(second.commit, runs=("other",))
    (writer.folder / LOG).write_bytes(encode_commit(first.commit)[1] + encode_commit(lying)[1])
    with pytest.raises(tl.CorruptLedger, match="events of the run 'r', which its commit does not list"):
        tl.verify(folder)


@pytest.mark.parametrize("file", [LOG, JOURNAL, "update.arrows", "blobs.pack"])
def test_a_commit_fails_once_any_file_of_its_stream_was_deleted(live, file):
    (live.folder / file).unlink()
    with pytest.raises(tl.WriteFailed, match=f"{file} was deleted"):
        live.commit(events_as_batches([Update()], "r"))


def test_a_job_learns_of_a_deleted_file_with_nothing_left_to_commit(tmp_path):
    run = tl.start_run(tmp_path)
    next(tmp_path.glob("streams/*/run_start.arrows")).unlink()
    for call in (run.commit, run.close):
        with pytest.raises(tl.WriteFailed, match="was deleted"):
            call()


@pytest.mark.leaf
def test_readers_seals_and_pushes_beside_a_writer_that_keeps_folding(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "JOURNAL_BYTES", 1500)
    source, copy, done, stop = tmp_path / "source", tmp_path / "copy", [0], threading.Event()
    writer = StreamWriter(source)
    writer.commit(events_as_batches([Update(step=0)], "r"))

    def write():
        while not stop.is_set() and done[0] < 1500:
            writer.commit(events_as_batches([Update(step=done[0] + 1)], "r"))
            done[0] += 1
            time.sleep(0.002)

    thread, ledger, connection = threading.Thread(target=write), Ledger(source), tl.connect(source)
    thread.start()
    try:
        for _ in range(10):
            acknowledged, sealed = done[0], tl.seal(source)
            tl.push(source, copy)
            tl.verify(copy, seal=sealed)
            ledger.refresh()
            tl.refresh(connection)
            answers = [
                each.table("update")["step"].to_pylist() for each in (ledger, Ledger(source), Ledger(copy))
            ]
            for steps in (
                *answers,
                [step for (step,) in connection.sql("select step from updates").fetchall()],
            ):
                assert steps == list(range(len(steps))) and len(steps) > acknowledged
    finally:
        stop.set()
        thread.join()
    assert Ledger(source).streams[0].end.lines > 3
