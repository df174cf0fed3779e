"""Reading the pieces that hold a stream's events. Each is checked against its hash, and any process can read one."""

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec
import pyarrow as pa

from trainledger.ledger.messages.errors import CorruptLedger, DamagedStream
from trainledger.ledger.store import ipc, journal
from trainledger.ledger.store.commits import LOG, Mark, Range, read_commits, sha256
from trainledger.ledger.store.folder import descriptor_inside, open_inside


class JournalRows(msgspec.Struct, frozen=True):
    """A kind's rows between two states of the journal that follows the mark."""

    tag: str
    mark: Mark
    after: journal.Tail
    until: journal.Tail

    @property
    def rows(self) -> int:
        return self.until.rows.get(self.tag, 0) - self.after.rows.get(self.tag, 0)


Piece = Range | JournalRows


def place_of(folder: Path | str, stored: Range) -> str:
    return f"{folder}{os.sep}{stored.file}, bytes {stored.offset} to {stored.offset + stored.length}"


def open_in_stream(folder: Path | str, file: str) -> BinaryIO:
    try:
        return open_inside(f"{folder}{os.sep}{file}")
    except CorruptLedger as error:
        raise DamagedStream(*error.args) from None


def read_range(folder: Path | str, stored: Range) -> bytes:
    (data,) = read_ranges(folder, [stored])
    return data


def read_ranges(folder: Path | str, ranges: Iterable[Range]) -> Iterator[bytes]:
    """The bytes of some ranges of one file, which is opened once."""
    descriptor = None
    try:
        for stored in ranges:
            try:
                descriptor = (
                    descriptor_inside(f"{folder}{os.sep}{stored.file}") if descriptor is None else descriptor
                )
                data = os.pread(descriptor, stored.length, stored.offset)
            except CorruptLedger as error:
                raise DamagedStream(*error.args) from None
            except OSError as error:
                raise DamagedStream(f"{place_of(folder, stored)}: {error.strerror}") from None
            if len(data) != stored.length:
                raise DamagedStream(f"{place_of(folder, stored)}: committed, but the file ends before them")
            if (found := sha256(data)) != stored.sha256:
                raise DamagedStream(
                    f"{place_of(folder, stored)}: hash to {found}, but the commit says {stored.sha256}"
                )
            yield data
    finally:
        if descriptor is not None:
            os.close(descriptor)


def read_batch(
    folder: Path | str, schema: pa.Schema, stored: Piece, columns: Collection[str] | None = None
) -> pa.RecordBatch:
    if isinstance(stored, Range):
        data = read_range(folder, stored)
        return ipc.decode_batch(schema, data, stored.rows, place_of(folder, stored), columns)
    batch = _journal_batch(folder, schema, stored)
    return batch if columns is None else batch.select([n for n in schema.names if n in columns] or [1])


def _journal_batch(folder: Path | str, schema: pa.Schema, stored: JournalRows) -> pa.RecordBatch:
    name = journal.name_after(stored.mark.lines)
    place = f"{folder}{os.sep}{name}"
    try:
        with open_inside(place) as file:
            rows = journal.read_rows(file, stored.tag, stored.after, stored.until, place)
        return journal.batch_of(rows, schema, place)
    except (CorruptLedger, OSError) as error:
        folded = _folded_batches(folder, schema, stored)
        if folded is None:
            raise DamagedStream(str(error)) from None
    table = pa.Table.from_batches(folded, schema).slice(stored.after.rows.get(stored.tag, 0), stored.rows)
    if table.num_rows != stored.rows:
        raise DamagedStream(f"{folder}{os.sep}{LOG}: commit {stored.mark.lines} lacks rows of {name}")
    (batch,) = table.combine_chunks().to_batches()
    return batch


def _folded_batches(
    folder: Path | str, schema: pa.Schema, stored: JournalRows
) -> list[pa.RecordBatch] | None:
    """The writer may have folded the journal since it was seen. Its rows then begin the log's next line."""
    with open_in_stream(folder, LOG) as log:
        log.seek(stored.mark.size_bytes)
        found = next(read_commits(log, f"{folder}{os.sep}{LOG}", stored.mark.lines, stored.mark.hash), None)
    if found is None:
        return None
    batches: list[pa.RecordBatch] = []
    for each in found[1].ranges:
        if each.file == f"{stored.tag}.arrows" and sum(map(len, batches)) < stored.until.rows[stored.tag]:
            batches.append(read_batch(folder, schema, each))
    return batches
