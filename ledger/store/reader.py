"""Reading a whole ledger."""

import os
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from os import PathLike
from pathlib import Path
from typing import Literal

import msgspec
import pyarrow as pa

from trainledger.ledger.events import KINDS
from trainledger.ledger.messages.errors import BadInput, BrokenSeal, CorruptLedger, DamagedStream
from trainledger.ledger.store.archive import as_folder
from trainledger.ledger.store.commits import LOG, PACK, STREAM_NAME
from trainledger.ledger.store.folder import STREAMS, check_ledger, refuse_link
from trainledger.ledger.store.heads import departure, head_of
from trainledger.ledger.store.schema import TEXT, repeated, schema_of
from trainledger.ledger.store.seals import SealChecker, seal_files
from trainledger.ledger.store.stream import START, Stream, Summary

Folder = str | PathLike[str]
OnDamage = Literal["raise", "skip", "list"]
"""What to do about a damaged stream or a broken seal. To `skip` them, every byte is checked on opening, and each
gets a warning. To `list` them, only the chains are checked, and the caller looks at `damaged` and `broken_seals`."""

_STREAM_NAME = re.compile(STREAM_NAME)
on_damage_by_default: ContextVar[OnDamage] = ContextVar("on_damage", default="raise")


@contextmanager
def skip_damaged() -> Iterator[None]:
    """Within this block, whatever opens a ledger leaves out its damaged streams, with a warning for each."""
    token = on_damage_by_default.set("skip")
    try:
        yield
    finally:
        on_damage_by_default.reset(token)


class Ledger:
    """The streams of one folder, or of several read as one, as of the last `refresh`.

    `known` has summaries from an earlier reading, by the name of their stream. Only a ledger that was opened with
    those `trusts_cache`, so that whatever checks one reads its events. `damaged` has the reason why
    each stream that was left out could not be read, by its name.
    """

    def __init__(
        self,
        folder: Folder,
        *others: Folder,
        known: Mapping[str, Summary] | None = None,
        on_damage: OnDamage | None = None,
    ) -> None:
        self.folders = [as_folder(Path(each)) for each in (folder, *others)]
        self.folder = self.folders[0]
        self.on_damage = on_damage or on_damage_by_default.get()
        self.trusts_cache = known is not None
        self.streams: list[Stream] = []
        self.damaged: dict[str, str] = {}
        self._opened: dict[str, Stream] = {}
        self._seal_checker = SealChecker()
        self._seal_files: list[Path] = []
        self._reported_seals: set[str] = set()
        for each in self.folders:
            check_ledger(each)
        self._read(known or {})

    def refresh(self) -> bool:
        """Take in what was committed since the last look, and return whether anything was."""
        before = [(stream.name, stream.head) for stream in self.streams]
        self._read({})
        return before != [(stream.name, stream.head) for stream in self.streams]

    def broken_seals(self) -> dict[str, str]:
        """Return why each stored seal does not hold, by its digest. No chain can show that a stream was removed."""
        return self._seal_checker.broken(self, self._seal_files)

    def _read(self, known: Mapping[str, Summary]) -> None:
        self._seal_files = seal_files(self.folders)  # First, or a new seal could cover commits not yet seen.
        self._read_streams(known)
        for digest, reason in self.broken_seals().items() if self.on_damage != "list" else ():
            if self.on_damage == "raise":
                raise BrokenSeal(reason)
            if digest not in self._reported_seals:
                self._reported_seals.add(digest)
                warnings.warn(
                    f"the seal is broken, so runs may be missing or changed. {reason}", stacklevel=2
                )

    def _read_streams(self, known: Mapping[str, Summary]) -> None:
        opened, damaged, longest = {}, {}, dict[str, Stream]()
        for entry in (entry for folder in self.folders for entry in _stream_folders(folder)):
            try:
                stream = opened[entry.path] = self._current(entry, known.get(entry.name))
            except DamagedStream as error:
                if self.on_damage == "raise":
                    raise
                damaged[entry.name] = error.args[0]
            else:
                if stream.summary.origin:
                    longest[stream.name] = (
                        _longer(longest[stream.name], stream) if stream.name in longest else stream
                    )
        for name, reason in damaged.items():
            if self.on_damage == "skip" and name not in self.damaged:
                warnings.warn(f"left out the damaged stream {name}: {reason}", stacklevel=2)
        self._opened, self.damaged = opened, damaged
        self.streams = [longest[name] for name in sorted(longest)]

    def _current(self, entry: os.DirEntry[str], known: Summary | None) -> Stream:
        if entry.is_symlink():
            raise DamagedStream(f"{entry.path}: is a link, which could lead outside the ledger")
        if not _STREAM_NAME.fullmatch(entry.name):
            raise DamagedStream(f"{entry.path}: holds a stream, but that is not the name of one")
        if stream := self._opened.get(entry.path):
            checked = stream.end
            stream.refresh()
        else:
            stream, checked = Stream(entry.path, known), START
        if self.on_damage == "skip":
            stream.check_bytes(checked)
        return stream

    @property
    def tags(self) -> list[str]:
        """The kinds of which the ledger holds any event."""
        files = set().union(*(stream.summary.files for stream in self.streams))
        return sorted(file.removesuffix(".arrows") for file in files if file != PACK)

    def schema(self, tag: str) -> pa.Schema:
        """The kind's columns, then `stream`. A kind that we do not define has those of all its files."""
        if tag in KINDS:
            return schema_of(KINDS[tag]).append(pa.field("stream", TEXT))
        if tag not in self.tags:
            raise BadInput(f"{self.folder}: holds no events of the kind {tag!r}")
        try:
            merged = pa.unify_schemas([stream.schema(tag) for stream in self.streams if tag in stream.tags])
        except pa.ArrowException as error:
            raise CorruptLedger(f"{self.folder}: streams disagree on the kind {tag}: {error}") from None
        return pa.schema([field for field in merged if field.name != "stream"] + [("stream", TEXT)])

    def batches(self, tag: str, columns: Collection[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Every committed event of a kind, stream by stream, in bounded memory."""
        schema = self._projected(tag, columns)
        for stream in self.streams:
            for batch in stream.batches(tag, columns):
                yield conform(batch, schema, tag, stream.folder)

    def table(self, tag: str, columns: Collection[str] | None = None) -> pa.Table:
        return pa.Table.from_batches(self.batches(tag, columns), self._projected(tag, columns))

    def _projected(self, tag: str, columns: Collection[str] | None) -> pa.Schema:
        schema = self.schema(tag)
        return schema if columns is None else pa.schema([schema.field(name) for name in columns])


def _stream_folders(ledger: Path) -> list[os.DirEntry[str]]:
    """What other programs drop among the streams, such as Thumbs.db or @eaDir, is passed over."""
    refuse_link(ledger / STREAMS)
    try:
        with os.scandir(ledger / STREAMS) as found:
            return [
                entry
                for entry in found
                if (entry.is_dir() or entry.is_symlink())
                and not entry.name.startswith(".")
                and (_STREAM_NAME.fullmatch(entry.name) or os.path.lexists(f"{entry.path}{os.sep}{LOG}"))
            ]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise CorruptLedger(f"{ledger / STREAMS}: {error.strerror}") from None


def _longer(one: Stream, other: Stream) -> Stream:
    shorter, longer = sorted((one, other), key=lambda stream: (stream.end.lines, stream.commits))
    if departure(longer, head_of(shorter)):
        raise CorruptLedger(f"{longer.folder} and {shorter.folder}: two histories under one name")
    return longer


def conform(batch: pa.RecordBatch, schema: pa.Schema, tag: str, stream_folder: Path) -> pa.RecordBatch:
    """Give a stored batch today's columns. One that its writer lacked takes the field's default."""
    stored = batch.schema.names
    columns = []
    for field in schema:
        if field.name == "stream" or field.name not in stored:
            value = stream_folder.name if field.name == "stream" else _default(tag, field.name)
            columns.append(repeated(value, field.type, batch.num_rows))
            continue
        columns.append(batch.column(field.name))
        if columns[-1].type != field.type:
            raise CorruptLedger(
                f"{stream_folder}: {tag}.{field.name} is stored as {columns[-1].type}, expected {field.type}"
            )
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _default(tag: str, name: str) -> object:
    fields = msgspec.structs.fields(KINDS[tag]) if tag in KINDS else ()
    return next((field.default for field in fields if field.name == name and not field.required), None)
