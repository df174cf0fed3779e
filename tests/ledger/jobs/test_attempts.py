import time

import pytest
import torch

import trainledger as tl
from tests.building import Builder, rows
from trainledger.ledger.store import stream
from trainledger.ledger.store.attempts import earlier_attempts, last_attempt


def test_a_resumption_on_a_clock_30_s_behind_still_comes_last(tmp_path):
    with Builder(tmp_path) as built:
        updates = [tl.Update(step=step) for step in range(10)]
        first = built.run("job", updates, status="failed", start_s=time.time() + 30)
    with tl.start_run(tmp_path, run_id="job", resume_from=5) as run:
        for step in range(5, 12):
            run.emit(tl.Update(step=step))
    assert rows(tmp_path, "select status, n_updates from runs join budget_lineage using (run_id)") == [
        {"status": "completed", "n_updates": 12}
    ]
    assert [(each.follows, each.number) for each in earlier_attempts(tmp_path, "job")] == [
        (None, 1),
        (first, 2),
    ]


def test_the_last_attempt_is_of_the_same_rank_and_is_one_that_no_other_follows(tmp_path):
    with Builder(tmp_path) as built:
        built.run("job", attempt=1, start_s=90)
        built.run("job", attempt=2, start_s=10, follows=1)
        built.run("job", attempt=3, start_s=20, follows=1)
        built.run("job", attempt=4, start_s=99, rank=1, world_size=2)
        built.run("circle", attempt=5, follows=6)
        built.run("circle", attempt=6, follows=5)
    attempts = earlier_attempts(tmp_path, "job")
    assert [last_attempt(attempts, rank).attempt for rank in (0, 1)] == [3, 4]
    assert last_attempt(attempts, 2) is last_attempt(earlier_attempts(tmp_path, "circle"), 0) is None
    assert earlier_attempts(tmp_path / "absent", "job") == []


@pytest.mark.parametrize("file", ["commits.log", "run_start.arrows"])
def test_other_runs_are_not_read_and_their_damage_stops_no_job(tmp_path, monkeypatch, file):
    writers = {}
    for run_id in ("job", "other", "damaged"):
        with Builder(tmp_path) as built:
            writers[run_id] = built.writer, built.run(run_id)
    (writers["damaged"][0].folder / file).write_bytes(b"junk\n")
    read, read_batch = set(), stream.read_batch
    monkeypatch.setattr(stream, "read_batch", lambda *given: read.add(given[0]) or read_batch(*given))
    tl.start_run(tmp_path, run_id="job").close()
    assert read == {str(writers["job"][0].folder)}
    assert earlier_attempts(tmp_path, "job")[-1].follows == writers["job"][1]
    tl.start_run(tmp_path, run_id="damaged").close()


def test_resuming_a_job_that_kept_no_state_says_that_it_begins_again(tmp_path):
    tl.start_run(tmp_path, run_id="job", resume=True).close()
    with pytest.warns(UserWarning, match="no saved checkpoint, so it starts again at step 0"):
        tl.start_run(tmp_path, run_id="job", resume=True).close()
    assert [each.resume_from for each in earlier_attempts(tmp_path, "job")] == [None, 0]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("watched", [False, True])
def test_training_a_run_again_from_the_top_loses_the_old_work(tmp_path, watched):
    def train(**options):
        with tl.start_run(tmp_path, run_id="job", **options) as run:
            model = torch.nn.Linear(1, 1)
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            if watched:
                tl.watch(run, model, optimizer, count_flops=False)
            for _ in range(3):
                model(torch.ones(1, 1)).backward()
                optimizer.step()
                run.log({"loss": 1})

    train()
    with tl.start_run(tmp_path, run_id="job") as run:
        run.log({"test/accuracy": 0.5})
    train(resume_from=0)
    with pytest.warns(UserWarning, match="repeating the steps from 0 on") as warned:
        train()
    assert len(warned) == 1
    assert [each.resume_from for each in earlier_attempts(tmp_path, "job")] == [None, None, 0, 0]
