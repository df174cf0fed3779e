"""A query reads only what the cache and its connection have not seen, and answers as a fresh reading would."""

import random
import shutil

import pytest

import trainledger as tl
from tests.building import Builder, rows
from tests.forging import forge, set_value
from trainledger.ledger.events.work import Scalars
from trainledger.ledger.store import cache, liveness, pieces, stream
from trainledger.ledger.store.reader import Ledger
from trainledger.ledger.store.writer import StreamWriter, events_as_batches
from trainledger.queries.engine import copies, snapshot
from trainledger.queries.engine.session import Session


class Note(tl.Event, frozen=True, tag="team.note"):
    text: str


@pytest.fixture(autouse=True)
def eager_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "cache_of", lambda folders: tmp_path / "cache")
    monkeypatch.setattr(snapshot, "cache_of", cache.cache_of)
    monkeypatch.setattr(cache, "WORTHWHILE_COMMITS", 1)
    monkeypatch.setattr(snapshot, "WORTHWHILE_BATCHES", 3)


@pytest.fixture
def read(monkeypatch):
    """Collects the rows of each batch that is read from an Arrow file, and None for each line of a log."""
    found, read_ranges, read_commits = [], pieces.read_ranges, stream.read_commits

    def ranges(folder, wanted):
        found.extend(each.rows for each in wanted if each.rows)
        return read_ranges(folder, wanted)

    monkeypatch.setattr(pieces, "read_ranges", ranges)
    monkeypatch.setattr(copies, "read_ranges", ranges)
    monkeypatch.setattr(
        stream, "read_commits", lambda *given: (found.append(None) or each for each in read_commits(*given))
    )
    return found


def commit(writer, run_id, steps, last=True):
    writer.commit(events_as_batches([Scalars(step, ("x",), (step,)) for step in steps], run_id), last=last)


def test_a_second_query_pays_only_for_new_commits(tmp_path, read, monkeypatch):
    monkeypatch.setattr(copies, "PART_BATCHES", 10)
    writer, sql = StreamWriter(tmp_path / "runs"), "select sum(value) as total from metrics"
    for step in range(20):
        commit(writer, "r", [step])
    for expected_reads in ([None] * 20 + [1] * 20, []):
        assert rows(tmp_path / "runs", sql) == [{"total": 190}]
        assert read == expected_reads
        read.clear()
    monkeypatch.setattr("time.strftime", lambda *_: "later")  # The new stream's name sorts last.
    commit(StreamWriter(tmp_path / "runs"), "r", [100, 200])
    assert rows(tmp_path / "runs", sql) == [{"total": 490}]
    assert read == [None, 2]


def test_one_connection_reads_nothing_twice_and_sees_more_when_refreshed(tmp_path, read):
    writer, sql = StreamWriter(tmp_path / "runs"), "select step from metrics where step >= 999"
    commit(writer, "r", range(1000))
    connection = tl.connect(tmp_path / "runs")
    assert connection.sql(sql).fetchall() == [(999,)]
    read.clear()
    commit(writer, "r", [1000, 1001])
    assert (connection.sql(sql).fetchall(), read) == ([(999,)], [])
    assert tl.refresh(connection) and not tl.refresh(connection)
    assert (connection.cursor().sql(sql).fetchall(), read) == ([(999,), (1000,), (1001,)], [None, 2])
    with pytest.raises(tl.BadInput, match="that `connect` returned"):
        tl.refresh(connection.cursor())


@pytest.mark.parametrize("opener", [tl.connect, Session])
def test_a_refresh_brings_new_runs_new_kinds_and_deaths(tmp_path, monkeypatch, opener):
    with Builder(tmp_path / "runs") as built:
        built.run("first")
    reader = opener(tmp_path / "runs")
    refresh = reader.refresh if opener is Session else lambda: tl.refresh(reader)

    def ask(sql):
        table = reader.table(sql) if opener is Session else reader.sql(sql).to_arrow_table()
        return table.column(0).to_pylist()

    assert (ask("select status from runs"), ask("select count(*) from updates")) == (["completed"], [0])
    with Builder(tmp_path / "runs") as built:
        built.run("second", [tl.Update(), Note("hello")], status=None)
    assert refresh()
    assert ask("select status from runs order by run_id") == ["completed", "running"]
    assert (ask("select count(*) from updates"), ask("select text from team.note")) == ([1], ["hello"])
    monkeypatch.setattr(liveness, "SILENCE_LIMIT_S", 0)
    assert refresh()
    assert ask("select status from runs order by run_id") == ["completed", "interrupted"]


@pytest.mark.parametrize("condition", ["run_id = 'b'", "run_id in ('b', 'z') and step >= 0"])
def test_a_filter_on_a_run_skips_other_runs_batches(tmp_path, read, condition):
    shared = StreamWriter(tmp_path / "runs")
    for writer, run_id, steps in [
        (shared, "a", 600),
        (shared, "b", 700),
        (StreamWriter(tmp_path / "runs"), "c", 800),
    ]:
        commit(writer, run_id, range(steps))
    assert rows(tmp_path / "runs", f"select count(*) as n from metrics where {condition}") == [{"n": 700}]
    assert list(filter(None, read)) == [700]


def test_copies_hide_neither_an_altered_byte_nor_another_history(tmp_path):
    writer, sql = StreamWriter(tmp_path / "runs"), "select max(step) as step from scalars"
    for step in range(5):
        commit(writer, "r", [step])
    assert rows(tmp_path / "runs", sql) == [{"step": 4}]
    assert list((tmp_path / "cache").glob("events-*"))
    commit(writer, "r", [5])
    forge(
        tmp_path / "runs", tmp_path / "forged", set_value("scalars", "step", 99, lambda row: row["step"] == 0)
    )
    shutil.copytree(
        tmp_path / "forged", tmp_path / "runs", dirs_exist_ok=True
    )  # Each file keeps its inode, and grows.
    assert rows(tmp_path / "runs", sql) == [{"step": 99}]
    file = writer.folder / "scalars.arrows"
    file.write_bytes(file.read_bytes()[:-1] + b"!")
    with pytest.raises(tl.CorruptLedger, match=r"scalars\.arrows"):
        rows(tmp_path / "runs", sql)


def test_any_mix_of_commits_deletions_and_cache_losses_gives_the_ledgers_own_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(copies, "PART_BATCHES", 4)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    folder, draw, steps = tmp_path / "runs", random.Random(0), iter(range(10**6))
    writers = [StreamWriter(folder) for _ in range(4)]
    lasting = Session(folder)
    for _ in range(40):
        for _ in range(draw.randrange(6)):
            count = draw.choice([1, 1, 2, 3, 5, 1500])
            commit(
                draw.choice(writers),
                draw.choice("ab"),
                [next(steps) for _ in range(count)],
                draw.random() < 0.7,
            )
        if draw.random() < 0.1:
            shutil.rmtree(writers.pop(0).folder, ignore_errors=True)
            writers.append(StreamWriter(folder))
        for path in sorted((tmp_path / "cache").glob("*")):
            if draw.random() < 0.05:
                path.write_bytes(path.read_bytes()[:-1]) if draw.random() < 0.5 else path.unlink()
        run_id = draw.choice(["a", None])
        sql = "select stream, run_id, step from scalars" + " where run_id = 'a'" * bool(run_id)
        stored = Ledger(folder).table("scalars", ["stream", "run_id", "step"]).to_pylist()
        lasting.refresh()
        for found in (rows(folder, sql), lasting.rows(sql)):
            found.sort(key=lambda row: row["stream"])  # Each stream's own order must hold.
            assert found == [row for row in stored if run_id in (None, row["run_id"])]
