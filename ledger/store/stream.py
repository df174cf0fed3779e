"""Reading one stream. Only committed bytes are seen, and each is checked against its hash."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Set
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec
import pyarrow as pa

from trainledger.ledger.messages.errors import CorruptLedger, DamagedStream
from trainledger.ledger.store import ipc, journal
from trainledger.ledger.store.commits import LOG, PACK, Commit, Mark, Origin, Range, read_commits
from trainledger.ledger.store.folder import Stamp, entries, has_grown, open_inside, refuse_link, stamp_of
from trainledger.ledger.store.liveness import is_alive
from trainledger.ledger.store.pieces import JournalRows, Piece, place_of, read_batch, read_range, read_ranges

START = Mark()


class StoredFile(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """A file as the log describes it. `mark` follows the last line that added to it. `first` holds no batch."""

    first: Range
    size_bytes: int
    rows: int
    mark: Mark
    batches: int = 0


class Summary(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """All that a reader knows of a stream without its events, in a size that does not grow with its commits.

    `runs` is None if some line of the log does not list its runs. The stamps are those of the files as read.
    """

    origin: Origin | None = None
    format: int = 0
    end: Mark = START
    time_ns: int = 0
    files: dict[str, StoredFile] = {}
    runs: frozenset[str | None] | None = frozenset()
    tail: journal.Tail | None = None
    log_stamp: Stamp | None = None
    journal_stamp: Stamp | None = None


class Link(NamedTuple):
    """A line of the log, and the mark that follows it."""

    commit: Commit
    mark: Mark


class Stream:
    """A stream as of its last `refresh`. The chain is checked on opening, and data as it is read.

    Given the summary from an earlier reading, it reads only the commits that came since.
    """

    def __init__(self, folder: Path | str, known: Summary | None = None) -> None:
        self.path = str(folder)
        self.name = self.path.rpartition(os.sep)[2]
        self.summary = known or Summary()
        self.commits_read = 0
        self._links: list[Link] = []  # The last lines of the log, as many as were needed.
        self._ranges: dict[str, list[Range]] | None = None
        self.refresh()

    @cached_property
    def folder(self) -> Path:
        return Path(self.path)

    @property
    def origin(self) -> Origin | None:
        return self.summary.origin

    @property
    def end(self) -> Mark:
        return self.summary.end

    @property
    def tail(self) -> journal.Tail:
        """The commits in the journal, which may be none."""
        return self.summary.tail or journal.Tail(self.end.hash)

    @property
    def commits(self) -> int:
        return self.summary.end.commits + (tail.commits if (tail := self.summary.tail) else 0)

    @property
    def head(self) -> str | None:
        return (self.summary.tail or self.summary.end).hash

    @property
    def last_commit_ns(self) -> int:
        return (self.summary.tail or self.summary).time_ns

    @property
    def tags(self) -> list[str]:
        return [file.removesuffix(".arrows") for file in self.summary.files if file != PACK]

    @property
    def runs(self) -> frozenset[str | None] | None:
        """The runs that its commits list, or None if some commit has no list."""
        listed, tail = self.summary.runs, self.summary.tail
        return listed | tail.runs if tail and listed is not None else listed

    @property
    def alive(self) -> bool:
        return self.origin is not None and is_alive(self.origin, self.last_commit_ns)

    @property
    def journal_path(self) -> str:
        return f"{self.path}{os.sep}{journal.name_after(self.summary.end.lines)}"

    def size_of(self, file: str) -> int:
        """How many bytes of a file are committed."""
        if file in self.summary.files:
            return self.summary.files[file].size_bytes
        return {LOG: self.end.size_bytes, journal.name_after(self.end.lines): self.tail.size_bytes}.get(
            file, 0
        )

    def rows(self, tag: str) -> int:
        """How many events of a kind are committed."""
        file, tail = self.summary.files.get(f"{tag}.arrows"), self.summary.tail
        return (file.rows if file else 0) + (tail.rows.get(tag, 0) if tail else 0)

    def may_hold(self, runs: Collection[str | None]) -> bool:
        return (listed := self.runs) is None or not listed.isdisjoint(runs)

    def refresh(self) -> bool:
        """Take in the commits made since the last look, and return whether there were any."""
        before = self.summary
        # The journal is looked at first. Were it folded before that, the log would then show it.
        same_journal = before.log_stamp and (
            before.format < 2 or stamp_of(self.journal_path) == before.journal_stamp
        )
        if same_journal and stamp_of(f"{self.path}{os.sep}{LOG}") == before.log_stamp:
            return False
        try:
            self._read_log()
            while not self._read_journal():
                pass
        except (CorruptLedger, OSError) as error:
            self.summary, self._links, self._ranges = before, [], None
            raise DamagedStream(
                f"{self.path}: {error}" if isinstance(error, OSError) else error.args[0]
            ) from None
        return self.summary is not before and self.head != (before.tail or before.end).hash

    def _read_log(self) -> bool:
        """Read the log's new lines, and return whether its end has moved."""
        before, stamp = self.summary, stamp_of(f"{self.path}{os.sep}{LOG}")
        if stamp == before.log_stamp and stamp is not None:
            return False
        if has_grown(before.log_stamp, stamp):
            try:
                self._take_lines(stamp)
                return self.end != before.end
            except CorruptLedger:
                pass  # It may be another history altogether.
        self.summary, self._links, self._ranges = Summary(), [], None
        refuse_link(self.path)
        if stamp is not None or entries(self.folder):
            self._take_lines(stamp)
        return self.end != before.end

    def _take_lines(self, stamp: Stamp | None) -> None:
        known = self.summary
        links = self._read_links(known.end)
        if not links:
            self.summary = msgspec.structs.replace(known, log_stamp=stamp)
            return
        origin, format = known.origin, known.format
        if origin is None:
            origin, format = links[0].commit.origin, links[0].commit.format
            if origin is None or origin.stream != self.name:
                raise CorruptLedger(
                    f"{self.path}{os.sep}{LOG}: commit 0 does not begin a stream named {self.name}"
                )
        files, runs = dict(known.files), known.runs
        for commit, mark in links:
            for added in commit.ranges:
                file = files.get(added.file)
                if file is None and not (added.offset or added.rows):
                    files[added.file] = StoredFile(added, added.length, 0, mark)
                else:
                    files[added.file] = self._grown(file, added, mark)
        listed = [commit.runs for commit, _ in links if commit.ranges]
        runs = None if runs is None or None in listed else runs.union(*filter(None, listed))
        self.summary = Summary(
            origin, format, links[-1].mark, links[-1].commit.time_ns, files, runs, None, stamp
        )
        self._links += links
        for name, ranges in _by_file(links).items() if self._ranges is not None else ():
            self.ranges[name] += ranges
        self.commits_read += len(links)

    def _grown(self, file: StoredFile | None, added: Range, mark: Mark) -> StoredFile:
        if added.offset != (size_bytes := file.size_bytes if file else 0):
            problem = f"adds to {added.file} at byte {added.offset}, but that file ended at {size_bytes}"
        elif file is None or (added.rows and added.file == PACK):
            problem = f"counts {added.rows} rows in a part of {added.file} that has none"
        else:
            return StoredFile(
                file.first, size_bytes + added.length, file.rows + added.rows, mark, file.batches + 1
            )
        raise CorruptLedger(f"{self.path}{os.sep}{LOG}: commit {mark.lines - 1} {problem}")

    def _read_links(self, mark: Mark, count: int | None = None) -> list[Link]:
        links = []
        with open_inside(path := f"{self.path}{os.sep}{LOG}") as log:
            log.seek(mark.size_bytes)
            for digest, commit, length in islice(read_commits(log, path, mark.lines, mark.hash), count):
                mark = Mark(mark.lines + 1, mark.size_bytes + length, digest, mark.commits + commit.folds + 1)
                links.append(Link(commit, mark))
        return links

    def _read_journal(self) -> bool:
        """Returns false if the writer has folded it meanwhile, so that there is another to look for."""
        known = self.summary
        if known.format < 2:
            return True
        stamp = stamp_of(path := self.journal_path)
        if stamp is None:
            if self._read_log():
                return False
            if known.tail:
                self.summary = msgspec.structs.replace(self.summary, tail=None, journal_stamp=None)
        elif stamp != known.journal_stamp:
            tail = self.tail if has_grown(known.journal_stamp, stamp) else journal.Tail(known.end.hash)
            try:
                with open_inside(path) as file:
                    file.seek(tail.size_bytes)
                    grown = journal.extended(tail, file, path)
            except (CorruptLedger, OSError) as error:
                if self._read_log():
                    return False
                raise CorruptLedger(str(error)) from None
            if unknown := [tag for tag in grown.rows if f"{tag}.arrows" not in known.files]:
                raise CorruptLedger(f"{path}: has rows of the kind {unknown[0]!r:.200}, which has no file")
            self.commits_read += grown.commits - tail.commits
            self.summary = msgspec.structs.replace(
                known, tail=grown if grown.commits else None, journal_stamp=stamp
            )
        return True

    def links(self, after: Mark = START) -> list[Link]:
        """The log's lines after a mark, which must be one of this history's own."""
        count = self.end.lines - after.lines
        if count > len(self._links):
            try:
                found = self._read_links(after, count)
            except CorruptLedger as error:
                raise DamagedStream(*error.args) from None
            if found and found[-1].mark == self.end:
                self._links = found
        links = self._links[-count:] if 0 < count <= len(self._links) else []
        if len(links) != count or (links[0].commit.previous if links else self.end.hash) != after.hash:
            raise DamagedStream(f"{self.path}{os.sep}{LOG}: was rewritten while it was being read")
        return links

    def has(self, mark: Mark) -> bool:
        """Whether the log begins with the lines that the mark stands for."""
        try:
            self.links(mark)
        except DamagedStream:
            return False
        return True

    def mark_after(self, lines: int) -> Mark:
        if lines in (0, self.end.lines):
            return self.end if lines else START
        if self.end.lines - lines >= len(self._links):
            self.links()
        return self._links[lines - self.end.lines - 1].mark

    @property
    def ranges(self) -> dict[str, list[Range]]:
        if self._ranges is None:
            self._ranges = _by_file(self.links())
        return self._ranges

    def schema(self, tag: str) -> pa.Schema:
        first = self.summary.files[f"{tag}.arrows"].first
        return ipc.decode_schema(read_range(self.path, first), place_of(self.path, first))

    def journal_rows(self, tag: str, after: journal.Tail | None = None) -> list[JournalRows]:
        """The piece with a kind's rows in the journal, or those since an earlier state of it, if there are any."""
        if self.summary.tail is None:
            return []
        piece = JournalRows(tag, self.end, after or journal.Tail(self.end.hash), self.tail)
        return [piece] if piece.rows else []

    def batch_ranges(self, tag: str) -> list[Piece]:
        """The pieces that hold a kind's events, in order."""
        if f"{tag}.arrows" not in self.summary.files:
            return []
        return [*self.ranges[f"{tag}.arrows"][1:], *self.journal_rows(tag)]

    def ranges_of(self, tag: str, runs: Set[str | None]) -> list[Range]:
        """A kind's batches, less those of commits that list none of these runs."""
        links = [
            link for link in self.links() if link.commit.runs is None or not runs.isdisjoint(link.commit.runs)
        ]
        return [each for each in _by_file(links)[f"{tag}.arrows"] if each.offset]

    def batches(
        self, tag: str, columns: Collection[str] | None = None, ranges: Iterable[Piece] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """The kind's batches as stored: all of them, or those in `ranges`."""
        schema = None
        for stored in self.batch_ranges(tag) if ranges is None else ranges:
            schema = schema or self.schema(tag)
            yield read_batch(self.path, schema, stored, columns)

    def between(
        self, tag: str, start: int, stop: int | None = None, columns: Collection[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """A kind's events by their numbers in this stream, which folding does not change."""
        first = self.rows(tag)
        stop, wanted = first if stop is None else min(stop, first), []
        for stored in reversed(self.batch_ranges(tag) if start < stop else ()):
            if first <= start:
                break
            first -= stored.rows
            if first < stop:
                wanted.append((first, stored))
        batches = self.batches(tag, columns, (stored for _, stored in reversed(wanted)))
        for (first, _), batch in zip(reversed(wanted), batches, strict=True):
            yield batch[max(0, start - first) : stop - first]

    def check_bytes(self, after: Mark = START) -> None:
        """Raise unless every range after the mark hashes as its commit says."""
        for ranges in _by_file(self.links(after)).values():
            for _ in read_ranges(self.path, ranges):
                pass

    def uncommitted_bytes(self) -> int:
        """What lies past the last commit: a write in progress, or one that a crash tore."""
        stamps = {path.name: stamp_of(str(path)) for path in entries(self.folder)}
        return sum(max(0, stamp[1] - self.size_of(name)) for name, stamp in stamps.items() if stamp)


def _by_file(links: list[Link]) -> dict[str, list[Range]]:
    ranges = defaultdict(list)
    for commit, _ in links:
        for added in commit.ranges:
            ranges[added.file].append(added)
    return ranges
