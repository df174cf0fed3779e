"""Ledgers that a release wrote. They are never regenerated: each must open, whole, for good."""

import math
import runpy
import shutil
import sys
from pathlib import Path

import msgspec
import pytest

import trainledger as tl
from tests.building import rows
from tests.jobs import audit_in_process
from trainledger.ledger.numerics.profiles import portable_exists
from trainledger.ledger.store.reader import Ledger

FORMAT_1 = Path(__file__).parent / "released/format1"
FORMAT_1_SEAL = "643356ac836ea133399eb65a1c120cbe1d25ff61e7ce66272c8fbf25b070167b"
FORMAT_1_STUDY_SEAL = "8580dbfd5a349d2d64dcb383a193a80e707209bdafa7a5c328affa8ace4134f6"
# Commit 76840ad wrote this one and format1-trainers, from format1-sources, with the versions in constraints.txt.
EVERYTHING, SOURCES = FORMAT_1.with_name("format1-everything"), FORMAT_1.with_name("format1-sources")
EVERYTHING_SEAL = "a04b2bdaef6b83e4c0c02aed68ac369525277dbd84b0f95ae23bbdf2caa17cb7"
# The script in format2-sources wrote this one. The first seal covers a journal that was folded afterwards.
FORMAT_2 = FORMAT_1.with_name("format2")
FORMAT_2_SEALS = (
    "3882af639fb893057192d61095899b0c160a53c88bc0ddf88d3085004e65a3b4",
    "b0fe1535ab13c10d4559d445ec3a725424a4ab6873b46ff4de8fb5b264f10ff9",
)
OWN_LEARNER = "own_learner:Normalised"

on_x86 = pytest.mark.skipif(not portable_exists(), reason="the portable profile needs x86-64 Linux with AVX2")


@pytest.fixture
def own_learner(monkeypatch):
    monkeypatch.syspath_prepend(SOURCES)
    yield
    sys.modules.pop("own_learner", None)


def test_a_job_in_format_1_opens():
    assert tl.verify(FORMAT_1, seal=FORMAT_1_SEAL).uncommitted_bytes == {}

    def values(sql):
        return [
            tuple(row.values())
            for row in rows(FORMAT_1, f"select * exclude run_id from ({sql}) where run_id = 'job'")
        ]

    assert values("select run_id, status, task_order, seed from runs") == [
        ("completed", "a>b", 17982163893102248868)
    ]
    assert values("select run_id, n_data, n_updates, n_eval from budget") == [(64, 2, 4)]
    assert values("select run_id, score from evaluations where task = 'a' order by seq") == [
        (0.875,),
        (0.75,),
    ]
    assert values("select run_id, flops from forwards") == [(10**24,)] * 2
    assert values("select run_id, isnan(loss) from updates where step = 1") == [(True,)]
    assert values("select run_id, size_bytes from team.upload") == [(7,)]
    ((zero,),) = values("select run_id, value from metrics where name = '𝔼(X)' and step = 0")
    assert math.copysign(1, zero) == -1


@pytest.mark.leaf
def test_a_killed_and_resumed_job_in_format_2_opens(tmp_path):
    early, last = (tl.verify(FORMAT_2, seal=seal) for seal in FORMAT_2_SEALS)
    assert (early.commits_after_seal > 0, last.commits_after_seal) == (True, 0)
    assert last.absent == ("the artifact 'pruned.bin' of run job",)

    def values(sql):
        return [tuple(row.values()) for row in rows(FORMAT_2, sql)]

    assert values("select status from attempts order by number") == [("interrupted",), ("completed",)]
    assert values("select seed, config from runs") == [
        (17982163893102248868, '{"lr": 0.05, "api_key": "***"}')
    ]
    assert values("select n_updates from budget") + values("select n_updates from budget_lineage") == [
        (8,),
        (6,),
    ]
    assert values("select distinct flops from forwards") == [(10**24,)]
    assert values("select step from updates where isnan(loss)") == [(2,)]
    assert (
        repr(values("select value from metrics where step = 1 order by name")) == "[(inf,), (None,), (-0.0,)]"
    )
    assert values("select size_bytes from team.upload") == [(7,)]
    tl.artifacts(FORMAT_2, "job", "kept.txt", out=tmp_path / "note")
    assert (tmp_path / "note").read_text() == "A note."


def test_a_ledger_in_format_1_takes_new_streams_and_is_otherwise_unchanged(tmp_path):
    ledger = shutil.copytree(FORMAT_1, tmp_path / "ledger")
    with tl.start_run(ledger, run_id="job") as run:
        run.emit(tl.Update(step=2))
    assert tl.verify(ledger, seal=FORMAT_1_SEAL).commits_after_seal > 0
    for path in filter(Path.is_file, FORMAT_1.rglob("*")):
        assert (ledger / path.relative_to(FORMAT_1)).read_bytes() == path.read_bytes()
    sql = "select count(*) as n from run_starts new join run_starts old on new.follows = old.attempt"
    assert rows(ledger, sql) == [{"n": 1}]


@on_x86
@pytest.mark.leaf
def test_a_study_in_format_1_opens_replays_and_resumes(tmp_path):
    ledger = shutil.copytree(FORMAT_1.with_name("format1-study"), tmp_path / "ledger")
    assert tl.verify(ledger, seal=FORMAT_1_STUDY_SEAL).commits_after_seal == 0
    # Two tasks of 64 examples, less a fifth for validation, in batches of 32.
    assert rows(ledger, "select distinct n_data, n_updates from budget") == [{"n_data": 102, "n_updates": 4}]
    assert len(rows(ledger, "from kill_verdicts")) == 10
    assert "fail" not in {each.status for each in tl.check(ledger)}
    assert {each.verdict for each in tl.audit(ledger)} == {"exact"}
    assert tl.run_study(FORMAT_1.with_name("format1-study.toml"), ledger).resumed == 6


@on_x86
@pytest.mark.leaf
def test_every_released_method_audits_exact_unless_its_code_is_gone(own_learner):
    assert tl.verify(EVERYTHING, seal=EVERYTHING_SEAL).commits_after_seal == 0
    runs = rows(EVERYTHING, "select run_id, method from runs where role != 'job'")
    assert len({row["method"] for row in runs}) == 14 + 8 + 1  # The order methods, the arms and the user's.
    findings = tl.audit(EVERYTHING, runs=[row["run_id"] for row in runs], learners=[OWN_LEARNER])
    gone = {row["run_id"] for row in runs if row["method"] in ("joint", OWN_LEARNER)}
    assert {each.run_id: each.verdict for each in findings} == {
        row["run_id"]: "not_replayable" if row["run_id"] in gone else "exact" for row in runs
    }
    assert all("install trainledger 0.1.0" in each.detail for each in findings if each.run_id in gone)


@on_x86
def test_the_released_watched_job_audits_exact():
    finding = tl.audit_script(EVERYTHING, "watched", [sys.executable, str(SOURCES / "job.py"), "unused"])
    assert finding.verdict == "exact", finding.detail


@pytest.mark.leaf
@on_x86
@pytest.mark.parametrize("job", ["large", "hugging_face", "lightning"])
def test_a_change_of_the_rules_accuses_no_released_job(tmp_path, monkeypatch, job):
    monkeypatch.chdir(tmp_path)
    script = runpy.run_path(str(SOURCES / "trainers.py"))[job]
    finding = audit_in_process(FORMAT_1.with_name("format1-trainers"), job, lambda: script("unused"))
    assert "hashes of batches and outputs" in finding.not_confirmed
    if job != "hugging_face":  # Reentrant passes and the steps of several optimizers were counted otherwise.
        assert (finding.verdict, "commit 76840ad" in finding.detail) == ("not_replayable", True)
    else:
        assert finding.verdict == "exact", finding.detail


@pytest.mark.parametrize(("study", "runs"), [("methods.toml", 15), ("board.toml", 8)])
@pytest.mark.leaf
def test_a_released_study_file_resumes_with_no_new_run(own_learner, tmp_path, study, runs):
    ledger = shutil.copytree(EVERYTHING, tmp_path / "ledger")
    result = tl.run_study(SOURCES / study, ledger)
    assert (result.planned, result.resumed, result.seal) == (runs, runs, EVERYTHING_SEAL)
    assert "fail" not in {each.status for each in tl.check(ledger)}


@pytest.mark.parametrize(
    ("study", "digest"),
    [
        ("quickstart", "612623ad3461768cb7e56e872c7b0c27e0d1f47586b959a56eef865617d37e53"),
        ("transport", "25142491a6baf8f7a37db9bc8b40d38bc8b295733e0b55e054286f911212c168"),
    ],
)
@pytest.mark.leaf
def test_a_released_study_keeps_the_digest_of_its_plan(tmp_path, study, digest):
    """If this fails after a key was added to a study file, mark that key as `Later`."""
    from trainledger.ledger.leaves.studies.plan import register, registered_plans

    tl.register_study(study, tmp_path)
    (plan,) = registered_plans(Ledger(tmp_path)).values()
    assert register(msgspec.structs.replace(plan, versions={})).digest == digest  # With the methods of then.


@pytest.mark.leaf
def test_a_newer_format_is_refused_by_readers_and_writers(cli, tmp_path):
    newer = shutil.copytree(FORMAT_1, tmp_path / "newer")
    (newer / "ledger.json").write_text('{"format":3}')
    for command in (["sql", newer, "from runs"], ["verify", newer], ["run", "quickstart", newer]):
        outcome = cli(*command)
        assert outcome.status == 2
        assert "written in format 3, but this trainledger reads up to format 2" in outcome.err
