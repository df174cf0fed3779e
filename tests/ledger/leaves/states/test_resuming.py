"""Resuming checks itself, takes over no live job, extends a finished one, and forks."""

import subprocess
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.utils.data import DataLoader

import trainledger as tl
from tests.building import rows
from tests.forging import drop_rows, forge
from tests.jobs import Stop
from trainledger.ledger.jobs import takeover
from trainledger.ledger.leaves.states import checkpointer
from trainledger.ledger.store import liveness


class Rotating(torch.utils.data.Sampler):
    """It counts its own epochs."""

    epoch = 0

    def __len__(self):
        return 20

    def __iter__(self):
        yield from ((each + 3 * self.epoch) % 20 for each in range(20))
        self.epoch += 1


def job(ledger, *, epochs=3, limit=None, shape="", kill=None, lr=0.05, **start):
    """Five steps an epoch, and a state every four. Returns the weights, and the steps that it took."""
    torch.manual_seed(0)
    data, model = torch.randn(20, 3), torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(3, 1))
    loader = DataLoader(data, 4, **{"sampler": Rotating()} if shape == "sampler" else {"shuffle": True})
    optimizer = torch.optim.AdamW(model.parameters(), lr)
    scheduler, counts, taken, early = (
        torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5),
        {"bad": 0},
        [],
        data[:4],
    )
    start = {"run_id": "job", "resume": True, "config": {"limit": limit}} | start
    with suppress(Stop), tl.start_run(ledger, **start) as run:
        run.log_artifact(b"settings", "notes")
        watched = tl.watch(
            run, model, optimizer, keep_every=4, also={"scheduler": scheduler, "counts": counts}
        )
        for _ in range(epochs):
            stops = False
            for x in watched.batches(loader):
                if watched.step == kill:
                    raise Stop
                if stops := shape == "test first" and watched.step >= limit:
                    break
                taken.append(watched.step)
                model(early if shape == "prefetch" else x).square().mean().backward()
                early = x
                optimizer.step()
                optimizer.zero_grad()
                if watched.step == 6:
                    run.log_artifact(str(time.time_ns()).encode(), "sample", step=6)
                if stops := shape == "test last" and watched.step >= limit:
                    break
            if stops:
                break
            scheduler.step()
            counts["bad"] += shape == "patience" and not watched.skipping
            if counts["bad"] >= 2 and not watched.skipping:
                break
        with torch.no_grad():
            run.log(watched.step, {"test": sum(model.eval()(x).sum() for x in DataLoader(data, 10))})
            if shape == "load best":
                model[1].weight.mul_(2)
    return model[1].weight.tolist(), taken


def checks(ledger):
    found = rows(ledger, "select step, outcome, steps_compared, departed_at_step, cause from resumptions")
    return [tuple(row.values()) for row in found]


@pytest.mark.parametrize(
    ("shape", "kill", "check"),
    [("", 7, (4, "exact", 3)), ("", 8, (8, "unchecked", 0)), ("sampler", 14, (12, "exact", 2))],
)
def test_a_resumption_records_how_many_steps_it_did_as_before(tmp_path, shape, kill, check):
    job(tmp_path, shape=shape, kill=kill)
    with warnings.catch_warnings(action="error"):
        assert job(tmp_path, shape=shape)[0] == job(tmp_path, shape=shape, run_id="unbroken")[0]
    assert checks(tmp_path) == [(*check, None, None)]
    assert [(each.name, each.version) for each in tl.artifacts(tmp_path, "job")] == [
        ("notes", 1),
        ("sample", 1),
    ]


def test_other_data_is_told_at_its_first_step(tmp_path):
    job(tmp_path, shape="prefetch", kill=7)
    with (
        warnings.catch_warnings(action="error"),
        pytest.raises(UserWarning, match=r"at step 4 it differs.*a different batch"),
    ):
        job(tmp_path, shape="prefetch")
    assert checks(tmp_path) == [(4, "departed", 1, 4, "data")]
    assert rows(tmp_path, "select max(step) as step from updates semi join resumptions using (attempt)") == [
        {"step": 4}
    ]


def test_a_changed_setting_is_named_as_the_cause(tmp_path):
    job(tmp_path, kill=7)
    with pytest.warns(UserWarning, match=r"at step 5 it differs.*the script changed lr$"):
        job(tmp_path, lr=0.01)
    assert rows(tmp_path, "select cause, changed_settings from resumptions") == [
        {"cause": "arithmetic", "changed_settings": ["lr"]}
    ]


def test_a_stacked_lstm_with_dropout_on_cudnn_is_told(tmp_path, monkeypatch):
    def uses(device, **options):
        model = torch.nn.Sequential(torch.nn.LSTM(2, 2, 2, **options))
        return checkpointer._has_cudnn_dropout(SimpleNamespace(model=model, device=torch.device(device)))

    assert [uses("cuda", dropout=0.1), uses("cuda"), uses("cpu", dropout=0.1)] == [True, False, False]
    monkeypatch.setattr(checkpointer, "_has_cudnn_dropout", lambda counter: True)
    job(tmp_path, kill=4)
    with pytest.warns(UserWarning, match="different masks"):
        job(tmp_path)
    assert checks(tmp_path) == [(4, "departed", 0, 4, "cuDNN's dropout state")]


@pytest.mark.filterwarnings("ignore:run job had completed")
@pytest.mark.parametrize(
    ("short", "long", "first_step"),
    [
        ({"epochs": 1}, {}, 5),
        ({"epochs": 2}, {}, 10),
        ({"shape": "test first", "limit": 7}, {"shape": "test first", "limit": 13}, 7),
        ({"shape": "test last", "limit": 7}, {"shape": "test last", "limit": 13}, 7),
        ({"shape": "test last", "limit": 10}, {"shape": "test last", "limit": 13}, 8),
        ({"shape": "load best", "epochs": 2}, {"shape": "load best"}, 8),
    ],
)
def test_a_finished_job_is_extended_to_the_bits_of_the_longer_job(tmp_path, short, long, first_step):
    job(tmp_path, **short)
    (weights, taken), (unbroken, all_steps) = job(tmp_path, **long), job(tmp_path, run_id="long", **long)
    assert (weights, taken) == (unbroken, all_steps[first_step:])
    assert rows(tmp_path, "select distinct n_updates from budget_lineage") == [{"n_updates": len(all_steps)}]
    results = rows(tmp_path, "from metrics_lineage where run_id = 'job'")
    assert len(results) == (1 if first_step == 8 else 2)


@pytest.mark.filterwarnings("ignore:run job had completed")
@pytest.mark.parametrize(
    "options", [{}, {"epochs": 1}, {"shape": "test last", "limit": 7}, {"shape": "patience"}]
)
def test_running_a_finished_job_again_changes_no_result(tmp_path, options):
    results = (
        "select status, n_updates, step, value, (select max(step) from kept_states) as kept "
        "from runs join budget_lineage using (run_id) join metrics_lineage using (run_id)"
    )
    weights, before = job(tmp_path, **options)[0], rows(tmp_path, results)
    for _ in range(2):
        assert (job(tmp_path, **options)[0], rows(tmp_path, results)) == (weights, before)


@pytest.mark.leaf
def test_pruning_keeps_a_finished_result_when_a_later_attempt_dies(tmp_path):
    weights, _ = job(tmp_path, epochs=2)
    job(tmp_path, kill=14)
    tl.prune(tmp_path, keep_last=1)
    assert tl.rebuild(tmp_path, "job", step=10)["model/1.weight"].tolist() == weights


@pytest.fixture
def live_job(tmp_path):
    script = "import sys, time, trainledger as tl\nrun = tl.start_run(sys.argv[1], run_id='job')\nprint(flush=True)\n"
    script += "while True: run.log({'x': 1}); run.commit(); time.sleep(0.05)"
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
        process.kill()


@pytest.mark.parametrize("machine", ["this", "another"])
def test_a_live_job_is_not_taken_over_but_one_just_killed_is(tmp_path, live_job, monkeypatch, machine):
    monkeypatch.setattr(takeover, "DYING_S", 0.3)
    monkeypatch.setattr(takeover, "SILENT_S", 1.5)
    if machine == "another":
        monkeypatch.setattr(liveness, "_machine", lambda pid: "another")
    for how in ({"resume": True}, {"resume_from": 3}):
        with pytest.raises(tl.BadInput, match=f"still running, as process {live_job.pid}"):
            tl.start_run(tmp_path, run_id="job", **how)
    tl.start_run(tmp_path, run_id="job").close()  # Adding a score to a live job takes nothing over.
    live_job.kill()
    tl.start_run(tmp_path, run_id="job", resume_from=3).close()
    assert rows(tmp_path, "select n_attempts from runs") == [{"n_attempts": 3}]


def test_an_attempt_that_this_process_left_open_is_ended_by_its_resumption(tmp_path):
    tl.start_run(tmp_path, run_id="job")
    tl.start_run(tmp_path, run_id="job", resume_from=0).close()
    assert [row["status"] for row in rows(tmp_path, "from attempts order by number")] == [
        "failed",
        "completed",
    ]


def test_a_fork_goes_on_from_its_parent_and_can_be_resumed(tmp_path):
    parent, _ = job(tmp_path)
    assert job(tmp_path, run_id="same", fork="job@4") == (parent, list(range(4, 15)))
    job(tmp_path, run_id="changed", kill=5)
    with warnings.catch_warnings(action="ignore"):
        changed, _ = job(tmp_path, run_id="changed", lr=0.01)
    for kill in (5, 10):
        job(tmp_path, run_id="slow", fork="job@4", lr=0.01, kill=kill)
    assert job(tmp_path, run_id="slow", fork="job@4", lr=0.01) == (changed, list(range(8, 15)))
    assert changed != parent
    assert rows(tmp_path, "select distinct parent_run_id, step from forks") == [
        {"parent_run_id": "job", "step": 4}
    ]
    tl.prune(tmp_path, keep_last=0)
    assert job(tmp_path, run_id=None, resume=False, fork="job@4")[0] == parent


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_fork_costs_what_an_unbroken_job_would_whatever_its_parent_did_besides(tmp_path):
    job(tmp_path, kill=7)
    job(tmp_path)
    job(tmp_path, run_id="child", fork="job@8", kill=13)
    job(tmp_path, run_id="child", fork="job@8")
    job(tmp_path, run_id="grandchild", fork="child@12")
    job(tmp_path, resume=False, resume_from=0, kill=2)
    job(tmp_path, run_id="unbroken")
    work = "select n_updates, n_data, n_forward, n_backward, bytes_read, flops from budget_lineage where run_id = "
    curve = "select updates, examples, flops from curves where run_id = "
    for run_id in ("'child'", "'grandchild'"):
        for query in (work, curve):
            assert rows(tmp_path, query + run_id) == rows(tmp_path, query + "'unbroken'")
    spent = rows(tmp_path, "select n_updates, n_data from budget where run_id like '%child' order by run_id")
    assert spent == [{"n_updates": 16, "n_data": 64}, {"n_updates": 15, "n_data": 60}]
    exported, orphan = (tmp_path.with_name(f"{tmp_path.name}-{each}") for each in ("exported", "orphan"))
    assert tl.export(tmp_path, exported, where="run_id = 'child'").runs == 2
    assert rows(exported, work + "'child'") == rows(tmp_path, work + "'child'")
    forge(exported, orphan, drop_rows("run_start", lambda row: row["run_id"] == "job"))
    alone = "select n_updates, wall_s, updates from budget join curves using (run_id)"
    assert set(rows(orphan, alone)[0].values()) == {None}


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ({"fork": "job"}, "as in"),
        ({"fork": "jab@4"}, "no run with the id 'jab'"),
        ({"fork": "job@3"}, "nearest are at 0, 4, 5"),
        ({"fork": "job@4", "run_id": "job", "resume": True}, "did not begin there"),
        ({"fork": "job@4", "run_id": "wide", "world_size": 2}, "had 1 ranks"),
    ],
)
def test_a_fork_that_cannot_begin_says_why_and_records_nothing(tmp_path, start, message):
    job(tmp_path, epochs=1)
    with pytest.raises(tl.BadInput, match=message):
        tl.start_run(tmp_path, **start)
    assert len(rows(tmp_path, "from attempts")) == 1


@pytest.mark.parametrize("seedable", [False, True])
def test_a_loader_that_accelerate_prepared_resumes_in_a_later_epoch(tmp_path, seedable):
    accelerate = pytest.importorskip("accelerate")

    def batches(run_id, kill=None):
        torch.manual_seed(0)
        seeded = accelerate.DataLoaderConfiguration(use_seedable_sampler=seedable)
        model, seen = torch.nn.Linear(1, 1), []
        optimizer = torch.optim.SGD(model.parameters())
        loader = DataLoader(torch.arange(8.0)[:, None], 2, shuffle=True)
        loader = accelerate.Accelerator(cpu=True, dataloader_config=seeded).prepare(loader)
        with suppress(Stop), tl.start_run(tmp_path, run_id=run_id, resume=True) as run:
            watched = tl.watch(run, model, optimizer, keep_every=3)
            for _ in range(4):
                for x in watched.batches(loader):
                    if watched.step == kill:
                        raise Stop
                    seen.append(x.tolist())
                    model(x)
                    optimizer.step()
        return seen

    batches("job", kill=10)
    assert batches("job") == batches("unbroken")[9:]


def test_a_share_of_the_jobs_that_are_stopped_by_signals():
    command = [
        sys.executable,
        "-m",
        "tests.ledger.leaves.states.stopped_jobs",
        "--each=1",
        "--kinds",
        "ddp3",
    ]
    done = subprocess.run(command, cwd=Path(__file__).parents[4], capture_output=True, text=True, check=False)
    assert done.stdout.endswith("\n1 exact\n"), done.stdout + done.stderr
    assert "began again" not in done.stdout
