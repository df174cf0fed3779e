"""Ledgers whose hashes are right, and whose contents are meant to harm the reader."""

import os
import random
import struct

import msgspec
import pyarrow as pa
import pytest
import zstandard

from tests.forging import forge, rewrite_stream, set_value
from trainledger.ledger.events.state import Blob
from trainledger.ledger.messages.errors import CorruptLedger
from trainledger.ledger.store import ipc
from trainledger.ledger.store.arrays import array_of
from trainledger.ledger.store.blobs import BlobPlace, blob_places
from trainledger.ledger.store.commits import FORMAT, LOG, PACK, Commit, Range, encode_commit, sha256
from trainledger.ledger.store.pieces import read_range
from trainledger.ledger.store.reader import Ledger
from trainledger.ledger.store.schema import COLUMN_TYPES, HEADER, TEXT
from trainledger.ledger.store.small_batches import decode_together
from trainledger.ledger.store.verify import seal, verify
from trainledger.ledger.store.writer import StreamWriter


def replace_range(folder, index, data, rows):
    (stream,) = Ledger(folder).streams
    rewrite_stream(stream, stream.folder, {stream.ranges["update.arrows"][index]: [(data, rows)]})
    Ledger(folder).streams[0].check_bytes()


def first_batch(folder):
    (stream,) = Ledger(folder).streams
    return next(stream.batches("update")), read_range(stream.folder, stream.batch_ranges("update")[0])


@pytest.mark.parametrize(
    "pattern",
    ["ledger.json", "streams", "streams/*", "seals", "seals/*", f"*/*/{LOG}", "*/*/update.*", "*/*/*.pack"],
)
def test_links_are_refused(folder, sealed, tmp_path, pattern):
    (path,) = folder.glob(pattern)
    path.symlink_to(path.rename(tmp_path / "outside"))
    with pytest.raises(CorruptLedger, match="is a link"):
        verify(folder)


@pytest.mark.parametrize(("name", "write"), [("streams", StreamWriter), ("seals", seal)])
def test_nothing_is_written_through_a_link(folder, sealed, tmp_path, name, write):
    (folder / name).rename(tmp_path / "moved")
    (tmp_path / "outside").mkdir()
    (folder / name).symlink_to(tmp_path / "outside")
    with pytest.raises(CorruptLedger, match="is a link"):
        write(folder)
    assert not list((tmp_path / "outside").iterdir())


def test_a_pipe_does_not_hang_the_reader(folder, writer):
    (writer.folder / PACK).unlink()
    os.mkfifo(writer.folder / PACK)
    with pytest.raises(CorruptLedger, match="not a regular file"):
        verify(folder)


@pytest.mark.parametrize(
    "change",
    [
        *({"file": file} for file in ("../a.arrows", "/a.arrows", "a/b.arrows", "a.arrows\n", LOG)),
        {"offset": 1},
        {"length": 2**40},
        {"rows": 5},
    ],
)
def test_a_range_that_the_format_forbids_is_refused(folder, writer, change):
    added = msgspec.structs.replace(Range("a.arrows", 0, 1, 0, sha256(b"x")), **change)
    _, line = encode_commit(Commit(FORMAT, 0, Ledger(folder).streams[0].head, None, (added,)))
    with (writer.folder / LOG).open("ab") as log:
        log.write(line)
    with pytest.raises(CorruptLedger, match="commit 2"):
        Ledger(folder)


@pytest.mark.parametrize(
    "body", [b"[]", b"\xff", b'{"format":1,"x":' + b"[" * 10**5, bytes(5 << 20)], ids=len
)
def test_a_line_that_is_no_commit_is_refused(folder, writer, body):
    (writer.folder / LOG).write_bytes(b"%s %s\n" % (sha256(body).encode(), body))
    with pytest.raises(CorruptLedger, match="commit 0"):
        Ledger(folder)


@pytest.mark.parametrize("column", [('x"; drop', pa.int64()), ("x", pa.null()), ("seq", pa.int64())])
def test_columns_outside_the_format_are_refused(folder, column):
    replace_range(folder, 0, ipc.encode_schema(pa.schema([*HEADER, column])), 0)
    with pytest.raises(CorruptLedger, match="not those of an event kind"):
        Ledger(folder).table("update")


def test_a_batch_that_claims_a_terabyte_is_refused_before_it_unpacks(folder):
    _, data = first_batch(folder)
    at = data.rindex(b"\x28\xb5\x2f\xfd") - 8  # A buffer's size comes just before its zstd frame.
    replace_range(folder, 1, data[:at] + struct.pack("<q", 1 << 40) + data[at + 8 :], 2)
    with pytest.raises(CorruptLedger, match="would unpack to 1,099,511"):
        Ledger(folder).table("update")


def test_a_long_text_repeated_by_a_dictionary_is_refused(folder, monkeypatch):
    batch = first_batch(folder)[0].take([0] * 1000)
    tasks = pa.DictionaryArray.from_arrays(pa.array([0] * 1000, pa.int32()), ["x" * 10**6])
    with monkeypatch.context() as patch:
        patch.setattr(ipc, "MAX_BATCH_BYTES", 1 << 40)
        (piece,) = ipc.encode_batch(batch.set_column(4, "task", tasks))
    replace_range(folder, 1, *piece)
    with pytest.raises(CorruptLedger, match="text would unpack to 1,000,001,000"):
        Ledger(folder).table("update")


def test_a_wrong_row_count_is_refused(folder):
    replace_range(folder, 1, first_batch(folder)[1], 3)
    with pytest.raises(CorruptLedger, match="holds 2 rows"):
        Ledger(folder).table("update")


def test_mangled_arrow_bytes_decode_or_raise_our_error(folder):
    batch, data = first_batch(folder)
    schema, draw, refused = ipc.encode_schema(batch.schema), random.Random(0), 0
    for _ in range(1500):
        mangled = bytearray(schema + data)
        mangled[draw.randrange(len(mangled))] = draw.randrange(256)
        try:
            found = ipc.decode_schema(bytes(mangled[: len(schema)]), "here")
            assert len(ipc.decode_batch(found, bytes(mangled[len(schema) :]), 2, "here").to_pylist()) == 2
        except CorruptLedger:
            refused += 1
    assert 0 < refused < 1500


def test_batches_decoded_together_are_what_each_is_alone_or_are_left_to_be_decoded_alone(folder):
    batch, data = first_batch(folder)
    draw, joined = random.Random(0), 0
    for turn in range(1000):
        mangled = bytearray(data)
        mangled[draw.randrange(len(data))] ^= draw.randrange(256) if turn else 0
        ranges = [data, bytes(mangled), data]
        whole = decode_together(batch.schema, [(each, 2) for each in ranges])
        assert turn or whole is not None
        if whole is not None:
            alone = [
                row for each in ranges for row in ipc.decode_batch(batch.schema, each, 2, "here").to_pylist()
            ]
            assert repr(whole.to_pylist()) == repr(alone)
            joined += 1
    assert joined < 1000


def test_batches_of_every_type_and_shape_decoded_together_are_their_rows():
    draw = random.Random(0)

    def value(kind, null_share):
        if draw.random() < null_share:
            return None
        if pa.types.is_list(kind):
            return [value(kind.value_type, null_share) for _ in range(draw.randrange(3))]
        return {TEXT: draw.choice(["", "a", "é𝔼"]), pa.bool_(): draw.random() < 0.5}.get(
            kind, draw.randrange(9)
        )

    schema = pa.schema([(f"c{place}", kind) for place, kind in enumerate(COLUMN_TYPES)])
    batches = [
        pa.record_batch(
            [array_of([value(kind, null_share) for _ in range(rows)], kind) for kind in schema.types], schema
        )
        for rows in (0, 1, 7, 8, 20)
        for null_share in (0, 0.3, 1)
    ]
    batches += [batches[-2].slice(3, 10), *batches[:5]]
    whole = decode_together(schema, [piece for batch in batches for piece in ipc.encode_batch(batch)])
    assert whole.to_pylist() == [row for batch in batches for row in batch.to_pylist()]


def test_no_batch_decoded_together_can_show_the_text_of_the_next():
    def stored(index, text):
        column = pa.DictionaryArray.from_arrays(pa.array([index], pa.int32()), [text], safe=False)
        return next(ipc.encode_batch(pa.record_batch({"text": column})))

    schema = pa.schema({"text": TEXT})
    assert decode_together(schema, [stored(0, "own"), stored(0, "next")])["text"].to_pylist() == [
        "own",
        "next",
    ]
    assert decode_together(schema, [stored(1, "own"), stored(0, "next")]) is None


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("size_bytes", 1 << 40, "would unpack to 1,099,511,627,776"),
        ("offset", 1 << 40, "past the committed bytes"),
        ("offset", -1, "malformed"),
        ("stored_bytes", 10, "blobs.pack"),
        ("digest", "0" * 64, "hashes to"),
    ],
)
def test_a_false_blob_entry_is_refused(folder, tmp_path, column, value, message):
    forge(folder, tmp_path / "forged", set_value("blob", column, value))
    with pytest.raises(CorruptLedger, match=message):
        for place in blob_places(Ledger(tmp_path / "forged")).values():
            place.read(len(b"weights"))


@pytest.mark.parametrize("states_size", [True, False])
def test_a_blob_larger_than_its_entry_says_is_not_unpacked(tmp_path, states_size):
    frame = zstandard.ZstdCompressor(write_content_size=states_size).compress(bytes(1 << 24))
    (tmp_path / PACK).write_bytes(frame)
    with pytest.raises(CorruptLedger, match="expected 7"):
        BlobPlace(tmp_path / PACK, Blob("0" * 64, 0, len(frame), 7)).read(7)
    with pytest.raises(CorruptLedger, match="more than zstd ever needs"):
        BlobPlace(tmp_path / PACK, Blob("0" * 64, 0, 1 << 50, 7)).read(7)
