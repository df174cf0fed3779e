import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import trainledger as tl
from tests.building import Builder, rows
from trainledger.ledger.events.work import Scalars
from trainledger.ledger.numerics.profiles import portable_exists
from trainledger.ledger.store.reader import Ledger

RELEASED = Path(__file__).parents[3] / "ledger/released"


def test_an_export_has_the_chosen_runs_whole_and_no_trace_of_the_others(cli, tmp_path):
    source, new = tmp_path / "source", tmp_path / "new"
    with Builder(source) as built:
        built.run("killed", [tl.Update(step=0)], method="a", status=None)
        built.commit()
        built.events([tl.Update(step=1)], "killed", attempt=1)
    with (
        tl.start_run(source, run_id="shown", method="a") as shown,
        tl.start_run(source, run_id="private", method="b", config={"private": 1, "rate": 2}) as hidden,
    ):
        for step in range(20):
            for run in (shown, hidden):
                run.emit(Scalars(step, (run.id,), (step,)))
            shown.commit()
        for run in (shown, hidden):
            run.log_artifact(run.id.encode(), name="x")
    outcome = cli("export", source, new, "--where", "method = 'a' and rate is null -- as in the paper")
    assert tl.verify(new, seal=outcome.out.strip()).blobs == 1
    assert rows(new, "select source_seal, n_runs, n_left_out from exports") == [
        {"source_seal": tl.seal(source), "n_runs": 2, "n_left_out": 1}
    ]
    for view in ("runs", "metrics", "(select run_id, step, attempt from updates)"):
        assert rows(new, f"from {view} order by all") == rows(
            source, f"from {view} where run_id != 'private' order by all"
        )
    assert not list(new.glob("streams/*/*.journal"))
    for file in new.glob("streams/*/*.arrows"):
        for batch in pa.ipc.open_stream(file.read_bytes()):
            flat = (column.values if pa.types.is_list(column.type) else column for column in batch.columns)
            assert "private" not in str(
                [each.dictionary.to_pylist() for each in flat if hasattr(each, "dictionary")]
            )


def test_a_refused_export_leaves_nothing(cli, tmp_path):
    with Builder(tmp_path / "source") as built:
        built.run("r")
    for new, where, message in [
        ("source", "true", "exists"),
        ("new", "false", "no run meets"),
        ("new", "x = 1", "no column 'x'"),
    ]:
        outcome = cli("export", tmp_path / "source", tmp_path / new, "--where", where)
        assert (outcome.status, message in outcome.err) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


@pytest.mark.skipif(not portable_exists(), reason="the portable profile needs x86-64 Linux with AVX2")
@pytest.mark.leaf
def test_a_studys_run_still_audits_exact_and_brings_what_it_pays_for(tmp_path):
    source = shutil.copytree(RELEASED / "format1-everything", tmp_path / "source")
    done = tl.export(source, tmp_path / "new", where="method = 'pbt' and role = 'planned'")
    sql = "select run_id, n_data, n_updates from budget join runs using (run_id) where method = 'pbt' and role = 'planned'"
    (run,) = rows(tmp_path / "new", sql)
    assert [run] == rows(source, sql) and done.runs > 1
    assert [each.verdict for each in tl.audit(tmp_path / "new", runs=[run["run_id"]])] == ["exact"]
    assert Ledger(tmp_path / "new").table("blob").num_rows < Ledger(source).table("blob").num_rows
