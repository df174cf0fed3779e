import random
import shutil

import pytest

import trainledger as tl
from tests.building import Builder, rows
from trainledger.ledger.events.annotations import Annotation
from trainledger.ledger.events.runs import Registration
from trainledger.ledger.events.work import Scalars
from trainledger.ledger.store import liveness
from trainledger.ledger.store.folder import cache_folder
from trainledger.ledger.store.reader import Ledger
from trainledger.queries.engine import snapshot
from trainledger.queries.engine.definitions import definitions
from trainledger.queries.engine.session import Session

SQL = "select sum(n_data)::int as n from budget"


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with Builder(tmp_path / "runs") as built:
        built.run("r", [tl.Exposure(examples=3)])
    assert rows(tmp_path / "runs", SQL) == [{"n": 3}]
    return tmp_path / "runs"


def test_a_warm_query_reads_no_events_and_a_new_commit_is_seen(ledger, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("trainledger.queries.engine.snapshot.Snapshot.batches", None)
        assert rows(ledger, SQL) == [{"n": 3}]
    with Builder(ledger) as built:
        built.run("s", [tl.Exposure(examples=4)])
    assert rows(ledger, SQL) == [{"n": 7}]


def test_a_warm_cache_does_not_hide_an_altered_byte(ledger):
    (file,) = ledger.glob("streams/*/exposure.arrows")
    file.write_bytes(file.read_bytes()[:-1] + b"!")
    with pytest.raises(tl.CorruptLedger, match=r"exposure\.arrows"):
        rows(ledger, SQL)


def test_a_cache_that_is_damaged_or_cannot_be_written_is_done_without(ledger, monkeypatch):
    for entry in cache_folder().glob("*/*"):
        entry.write_bytes(b"junk")
    assert rows(ledger, SQL) == [{"n": 3}]
    monkeypatch.setenv("XDG_CACHE_HOME", str(ledger / "ledger.json"))
    assert tl.connect(ledger).sql(SQL).fetchall() == [(3,)]


def test_what_checks_a_ledger_reads_its_events_though_the_cache_is_warm(ledger, monkeypatch):
    monkeypatch.setattr("trainledger.queries.engine.cache.load_table", None)
    assert Session(Ledger(ledger)).rows(SQL) == [{"n": 3}]


def test_a_commit_has_only_its_own_runs_worked_out_again(ledger, monkeypatch):
    monkeypatch.setattr(snapshot, "LARGE_EVENTS", 0)
    for run_id in "abcd":
        with Builder(ledger) as built:
            built.run(run_id, [Scalars(0, ("loss",), (1.0,))])
    assert len(tl.list_runs(ledger)) == 5
    with Builder(ledger) as built:
        built.run("b", [Scalars(1, ("loss",), (0.5,))], start_s=5)
    read, read_batch = set(), snapshot.read_batch
    monkeypatch.setattr(snapshot, "read_batch", lambda *given: read.add(given[0]) or read_batch(*given))
    assert tl.list_runs(ledger, sort="run_id")["loss"].to_pylist() == [1, 0.5, 1, 1, None]
    assert read == {each.path for each in Ledger(ledger).streams if each.runs == {"b"}}


def test_views_cached_by_run_equal_a_fresh_reading_after_any_change(ledger, monkeypatch):
    monkeypatch.setattr(snapshot, "LARGE_EVENTS", 0)
    views, draw = [name for name, each in definitions().items() if each.is_cached_by_run], random.Random(0)

    def add(run_id, **start):
        with Builder(ledger) as built:
            values = [Scalars(step, ("loss",), (draw.random(),)) for step in range(3)]
            built.run(run_id, values, config=f'{{"lr": {draw.random()}}}', **start)
        return built.writer

    def add_events(event, run_id):
        with Builder(ledger) as built:
            built.events([event], run_id)

    first, *_ = (add(run_id, plan="p") for run_id in "abcdef")
    for change in (
        lambda: None,
        lambda: (add("a", resume_from=1, start_s=9), add("new", status=None), add("b", rank=1, world_size=2)),
        lambda: (shutil.rmtree(first.folder), add_events(Annotation(label="name", value="best"), "c")),
        lambda: monkeypatch.setattr(liveness, "SILENCE_LIMIT_S", 0),
        lambda: add_events(Registration(study="named later", digest="p", document="{}"), None),
    ):
        change()
        with Session(ledger) as cached, Session(Ledger(ledger)) as fresh:
            for view in views:
                assert cached.rows(f"from {view} order by all") == fresh.rows(f"from {view} order by all")
