"""Spans and resumptions of loops as people write them: an honest one is never a mismatch, nor a false one exact."""

import shutil
import threading
from contextlib import suppress

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader
from tqdm import tqdm

import trainledger as tl
from tests.building import rows
from tests.forging import forge
from tests.jobs import Stop, audit_in_process

pytestmark = pytest.mark.filterwarnings("ignore:the batch of step")


@pytest.fixture(autouse=True)
def generator_restored():
    with torch.random.fork_rng():
        yield


def job(ledger, shape="", kill=None, lr=0.05, **labels):
    """Three epochs of six steps, with a state every eight."""
    torch.manual_seed(0)
    x, held_out = torch.randn(24, 3), torch.randn(8, 3)
    model = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.3), nn.Linear(8, 1))
    scale, shift = nn.Parameter(torch.ones(())), torch.zeros((), requires_grad=True)
    optimizer = torch.optim.SGD([*model.parameters(), scale], lr)
    own = torch.Generator().manual_seed(1) if shape == "progress bar" else None
    loader, scores = DataLoader(x, 4, shuffle=True, generator=own), []

    def endless():
        while True:
            yield from loader

    def score():
        with torch.no_grad():
            value = sum(model.eval()(each).square().mean() for each in DataLoader(held_out, 4))
        model.train()
        return value

    sources = {
        "progress bar": lambda: tqdm(loader, disable=True),
        "endless": endless,
        "shuffled by hand": lambda: x[torch.randperm(24)].split(4),
    }
    labels = labels or {"run_id": "job"}
    if shape == "opened thrice":
        with tl.start_run(ledger, **labels) as run:
            run.emit(tl.Evaluation(score=score(), metric="before"))
    resume = "run_id" in labels and shape != "opened thrice"
    with suppress(Stop), tl.start_run(ledger, resume=resume, **labels) as run:
        watched = tl.watch(run, model, optimizer, keep_every=8, also={"own": {"shift": shift}})
        for _ in range(1 if shape == "endless" else 3):
            source = sources.get(shape, lambda: loader)()
            for index, batch in (
                enumerate(watched.batches(source)) if shape == "enumerate" else watched.enumerate(source)
            ):
                if watched.step == kill:
                    raise Stop
                run.log({"lr": lr})
                optimizer.zero_grad()
                loss = (model(batch) * scale + shift).square().mean()
                loss.backward()
                optimizer.step()
                shift.data.sub_(loss.detach() / 100)
                if index == 5:
                    run.log({"last loss": loss})
                if watched.step == 18:
                    break
            if shape == "mean score" or (shape == "shuffled by hand" and not watched.skipping):
                scores.append(score())
        if shape == "mean score":
            run.emit(tl.Evaluation(score=sum(scores) / 3, metric="mean"))
    if shape == "opened thrice":
        with tl.start_run(ledger, **labels) as run:
            run.emit(tl.Evaluation(score=score(), metric="after"))
    return [*model.parameters(), scale, shift]


def audit(ledger, shape="", **options):
    return audit_in_process(ledger, "job", lambda: job("unused", shape), **options)


@pytest.mark.leaf
@pytest.mark.parametrize("shape", ["", "progress bar"])
def test_a_loop_audits_and_resumes_with_its_counter_and_its_parameters_outside_the_model(tmp_path, shape):
    unbroken = job(tmp_path / "unbroken", shape)
    assert audit(tmp_path / "unbroken", shape, steps=(8, 18)).verdict == "exact"
    job(tmp_path / "killed", shape, kill=10)
    assert all(map(torch.equal, unbroken, job(tmp_path / "killed", shape)))
    assert tl.diff(tmp_path / "killed", "job", "job", other_ledger=tmp_path / "unbroken") is None


@pytest.mark.leaf
@pytest.mark.parametrize("shape", ["endless", "shuffled by hand"])
def test_batches_that_a_state_cannot_bring_back_are_named(tmp_path, shape):
    job(tmp_path / "whole", shape)
    finding = audit(tmp_path / "whole", shape, steps=(8, 16))
    assert (finding.verdict, "whatever decides its batches" in finding.detail) == ("inconclusive", True)
    job(tmp_path / "killed", shape, kill=10)
    with pytest.warns(UserWarning, match="the batch of step 8 is not the one"):
        job(tmp_path / "killed", shape)


@pytest.mark.leaf
def test_a_value_logged_by_a_counter_that_restarts_is_confirmed_from_an_earlier_state(tmp_path):
    job(tmp_path, "enumerate")
    finding = audit(tmp_path, "enumerate", steps=(16, 18))
    assert (finding.verdict, "last loss" in finding.detail) == ("exact", False)
    assert audit(tmp_path, "enumerate").verdict == "exact"


@pytest.mark.leaf
def test_a_run_that_is_also_opened_to_evaluate_audits_in_every_span(tmp_path):
    job(tmp_path, "opened thrice")
    finding = audit(tmp_path, "opened thrice", sample=9)
    assert finding.verdict == "exact", finding.detail


@pytest.mark.leaf
@pytest.mark.parametrize("told_by", ["run_id", "config"])
def test_the_second_run_of_a_sweep_is_told_from_the_first(tmp_path, told_by):
    def sweep(ledger="unused"):
        for lr in (0.05, 0.01):
            job(ledger, lr=lr, **{told_by: f"lr-{lr}" if told_by == "run_id" else {"lr": lr}})

    sweep(tmp_path)
    (second,) = rows(tmp_path, "select distinct run_id from metrics where name = 'lr' and value = 0.01")
    finding = audit_in_process(tmp_path, second["run_id"], sweep, sample=0)
    assert finding.verdict == "exact", finding.detail


@pytest.mark.leaf
def test_a_score_that_a_resumption_changed_does_not_pass_by_spans(tmp_path):
    job(tmp_path / "unbroken", "mean score")
    job(tmp_path / "killed", "mean score", kill=17)
    job(tmp_path / "killed", "mean score")
    assert (
        len({rows(tmp_path / name, "from evaluations")[0]["score"] for name in ("unbroken", "killed")}) == 2
    )
    finding = audit(tmp_path / "killed", "mean score", sample=9)
    assert (finding.verdict, "steps 8 to 18: inconclusive" in finding.detail) == ("inconclusive", True)


@pytest.mark.leaf
@pytest.mark.parametrize(("step", "verdict"), [(19, "mismatch"), (17, "inconclusive")])
def test_other_weights_kept_at_a_step_where_the_script_keeps_none_do_not_pass(tmp_path, step, verdict):
    job(tmp_path / "honest")
    job(tmp_path / "other", lr=0.2)
    theirs = {
        row["part"]: row for row in rows(tmp_path / "other", "from checkpoints where step = 18 and kept")
    }

    def edit(tag, batch):
        if tag != "checkpoint":
            return batch
        moved = [
            row | {name: theirs[row["part"]][name] for name in ("digest", "size_bytes")} | {"step": step}
            if row["kept"] and row["step"] == 18
            else row
            for row in batch.to_pylist()
        ]
        return batch.from_pylist(moved, batch.schema)

    forge(tmp_path / "honest", tmp_path / "forged", edit)
    for source in ("honest", "other"):
        shutil.copytree(tmp_path / source / "blobs", tmp_path / "forged/blobs", dirs_exist_ok=True)
    assert [audit(tmp_path / "forged", **how).verdict for how in ({}, {"sample": 0})] == [verdict] * 2


def test_two_threads_may_be_in_the_model_at_once(tmp_path):
    first_is_in, second_is_in, first_is_out = (threading.Event() for _ in range(3))

    class Meeting(nn.Linear):
        def forward(self, x):
            mine, awaited = (first_is_in, second_is_in) if len(x) == 2 else (second_is_in, first_is_out)
            mine.set()
            assert awaited.wait(60)
            return super().forward(x)

    model = Meeting(3, 1).eval()
    with tl.start_run(tmp_path) as run:
        tl.watch(run, model)
        second = threading.Thread(target=lambda: first_is_in.wait(60) and model(torch.ones(5, 3)))
        second.start()
        model(torch.ones(2, 3))
        first_is_out.set()
        second.join()
    counted = rows(tmp_path, "select examples, flops from forwards order by examples")
    assert [tuple(row.values()) for row in counted] == [(2, 2 * 2 * 3), (5, 2 * 5 * 3)]
