"""Audits of jobs in other arithmetic than the reviewer's: what earns `consistent`, and what never does."""

import base64
import copy
import math
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import trainledger as tl
from tests.building import rows
from tests.forging import forge, set_value
from tests.jobs import Stop, as_if_on_a_gpu, audit_in_process, in_process
from trainledger.ledger.leaves.states.samples import sampled_places
from trainledger.replay.leaves.tolerance import rescoring
from trainledger.replay.leaves.tolerance.tolerances import MOST_DISTANCE, Movement, movement, standing_of

pytestmark = pytest.mark.filterwarnings("ignore")


def train(ledger="unused", cheat=None, shape="", kill_at=None, device="cuda", precision=torch.bfloat16):
    """Twelve steps with a state every six, on sequences of tokens, and then a test."""
    torch.manual_seed(0)
    tokens = torch.randint(20, (96, 6))
    dropout = nn.Dropout(0.5 if shape == "dropout" else 0)
    model = nn.Sequential(nn.Embedding(20, 8), nn.Flatten(), nn.Tanh(), dropout, nn.Linear(48, 20)).to(device)
    optimizer, best = torch.optim.SGD(model.parameters(), 0.33 if cheat == "rate" else 0.3), None

    def loss_of(batch):
        with torch.autocast(device, precision, enabled=precision is not None):
            return nn.functional.cross_entropy(model(batch.to(device)).float(), batch[:, 0].to(device))

    def score(examples):
        with torch.no_grad():
            model.eval()
            losses = [loss_of(batch).item() for batch in examples.split(16)]
            model.train()
        return sum(losses) / len(losses)

    with suppress(Stop), tl.start_run(ledger, run_id="job", resume=True) as run:
        watched = tl.watch(run, model, optimizer, keep_every=6)
        for step in watched.batches(range(12)):
            if step == kill_at:
                raise Stop
            if (step, cheat) == (6, "swap"):
                model[4].weight.data.normal_()
            loss = loss_of(tokens[torch.randint(64, (16,))].flip(0 if cheat == "batch" else ()))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if shape == "best" and step in (8, 11):
                run.log({"val/loss": score(tokens[64:80])})
                best = best or copy.deepcopy(model.state_dict())
        if best:
            model.load_state_dict(best)
        tested = tokens[:32] if "training data" in (cheat, shape) else tokens[64:]
        values = {"test/loss": score(tested) * (0.98 if cheat == "score" else 1)}
        run.log(values | ({"loss": loss, "dt": time.perf_counter() % 1} if shape == "more values" else {}))


def recorded(ledger, **options):
    with torch.random.fork_rng(), as_if_on_a_gpu():
        train(ledger, **options)
    return ledger


def audit(ledger, shape="", **options):
    with torch.random.fork_rng():
        return audit_in_process(ledger, "job", lambda: train(shape=shape), **options)


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    return recorded(tmp_path_factory.mktemp("honest"))


def test_an_honest_job_is_consistent_with_its_bounds_and_that_is_no_pass(honest, cli):
    with torch.random.fork_rng(), in_process(train):
        outcome = cli("audit", honest, "--run", "job", "--", "train")
    assert (outcome.status, outcome.out.splitlines()[0]) == (3, "job: consistent")
    for words in (
        "Replayed 8 of 12 steps",
        "% off would have shown",
        "give test/loss again",
        "a careful forger",
    ):
        assert words in outcome.out


@pytest.mark.parametrize(
    ("cheat", "words"),
    [
        ("rate", "times as far as the replay"),
        ("batch", "the batch's hash"),
        ("score", "but the saved weights give"),
        ("training data", "on other examples than the replay does"),
    ],
)
def test_a_crude_cheat_is_a_mismatch(tmp_path, cheat, words):
    finding = audit(recorded(tmp_path, cheat=cheat))
    assert (finding.verdict, words in finding.detail) == ("mismatch", True), finding.detail


@pytest.mark.parametrize(("cheat", "verdict"), [(None, "consistent"), ("swap", "mismatch")])
def test_the_steps_after_a_resumption_are_checked(tmp_path, cheat, verdict):
    finding = audit(recorded(recorded(tmp_path, kill_at=8), cheat=cheat), sample=0)
    assert finding.verdict == verdict, finding.detail


def test_dropout_drawn_on_a_gpu_is_inconclusive_and_changes_no_batch(tmp_path):
    finding = audit(recorded(tmp_path, shape="dropout"), "dropout")
    assert (finding.verdict, "dropout that was drawn on a GPU" in finding.detail) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("shape", "unconfirmed"),
    [("more values", {"the last value of loss", "dt"}), ("best", {"the last value of val/loss"})],
)
def test_only_what_follows_from_the_kept_weights_is_held_to_them(tmp_path, monkeypatch, shape, unconfirmed):
    monkeypatch.setattr(rescoring, "CHEAP_FLOPS", 0)
    finding = audit(recorded(tmp_path, shape=shape), shape, steps=(6, 12))
    assert (finding.verdict, set(finding.not_confirmed)) == (
        "consistent",
        unconfirmed | {"the initial state"},
    )
    assert "give test/loss again" in finding.detail


def test_a_script_that_tests_on_its_training_data_is_told(tmp_path):
    finding = audit(recorded(tmp_path, shape="training data"), "training data")
    assert finding.verdict == "inconclusive"
    assert "of the 32 examples evaluated for test/loss were trained on" in finding.detail


def test_a_job_on_the_cpu_in_another_precision_is_consistent_and_no_mismatch(tmp_path):
    with torch.random.fork_rng():
        train(tmp_path, device="cpu")
        finding = audit_in_process(tmp_path, "job", lambda: train(device="cpu", precision=None))
    assert finding.verdict == "consistent", finding.detail


def test_nothing_in_a_ledger_widens_its_tolerance(tmp_path, honest):
    """The forger claims a coarser precision, and adds noise to the samples so that they seem to need more room."""

    def noisy(row):
        values = np.frombuffer(base64.b64decode(row["values"]), "<f4")
        noise = np.random.default_rng(row["step"]).normal(0, 0.05, len(values)) * bool(row["step"] % 6)
        return base64.b64encode((values + noise).astype("<f4")).decode()

    forge(honest, tmp_path / "claimed", set_value("weight_sample", "precision", "float8_e5m2"))
    assert audit(tmp_path / "claimed").detail == audit(honest).detail
    forge(tmp_path / "claimed", tmp_path / "noisy", set_value("weight_sample", "values", noisy))
    assert audit(tmp_path / "noisy").verdict == "mismatch"
    assert standing_of([Movement(distance=0, gain=1, noise=MOST_DISTANCE)]) == "hidden"


def test_understated_flops_in_steps_that_are_not_replayed_are_not_consistent(tmp_path, honest):
    forge(honest, tmp_path / "forged", set_value("backward", "flops", 0, lambda row: row["step"] % 6 > 3))
    finding = audit(tmp_path / "forged")
    assert (finding.verdict, "fewer FLOPs" in finding.detail) == ("inconclusive", True)


def test_a_movement_is_measured_as_by_hand():
    replayed = np.array([1.0, -2.0, 1.0])
    assert movement(replayed * 1.1, replayed, replayed + np.array([0.2, 0, 0])) == pytest.approx(
        (0.1, 1.1, 0.05)
    )
    assert movement(replayed, replayed * 0, replayed) is None
    assert standing_of([movement(replayed * math.nan, replayed, replayed)]) == "far beyond"


def test_samples_are_the_weights_at_their_places_and_stay_small_for_any_model(honest):
    samples = rows(honest, "select step, values, precision from weight_samples order by seq")
    assert [row["step"] for row in samples] == [0, 1, 2, 4, 6, 7, 8, 10]
    kept = tl.rebuild(honest, "job", step=6)
    weights = [kept[f"model/{name}"].flatten() for name in ("0.weight", "4.weight", "4.bias")]
    expected = [weights[number][places] for number, places in sampled_places(list(map(len, weights))).items()]
    assert base64.b64decode(samples[4]["values"]) == np.concatenate(expected).tobytes()
    assert samples[5]["precision"] == "bfloat16"
    n_sampled = sum(map(len, sampled_places([10**9] * 5000).values()))
    assert 7 * n_sampled * 4 * 4 / 3 < 100_000


FOR_CUDA = """
import sys, torch, trainledger as tl
assert torch.cuda.is_available()
torch.cuda.set_device(0)
torch.manual_seed(0)
loader = torch.utils.data.DataLoader(torch.arange(64).view(16, 4) % 9, 4, shuffle=True, pin_memory=True)
model = torch.nn.Sequential(torch.nn.Embedding(9, 8, device="cuda"), torch.nn.Linear(8, 9).cuda()).to("cuda:0")
optimizer = torch.optim.AdamW(model.parameters(), 0.01, fused=True, capturable=True)
scaler, noise = torch.amp.GradScaler("cuda"), torch.Generator(device="cuda").manual_seed(0)
compiled, began, ended = torch.compile(model), torch.cuda.Event(enable_timing=True), torch.cuda.Event()
with tl.start_run("runs", run_id="job", config={"device": "cuda" if torch.cuda.is_available() else "cpu"}) as run:
    watched = tl.watch(run, compiled, optimizer, keep_every=4, also={"noise": noise})
    for x in watched.batches(loader):
        began.record()
        x = x.pin_memory().to(torch.device("cuda"), non_blocking=True)
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(compiled(x).flatten(0, 1), x.flatten())
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        ended.record()
        torch.cuda.synchronize()
        run.log({"ms": began.elapsed_time(ended), "bytes": torch.cuda.max_memory_allocated()})
        if sys.argv[1:]:
            torch.cuda.memory.caching_allocator_alloc(8)
"""


def test_a_script_for_cuda_replays_with_no_edit_and_what_has_no_stand_in_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("job.py").write_text(FOR_CUDA)
    monkeypatch.setattr(sys, "argv", ["job.py"])
    with torch.random.fork_rng():
        with as_if_on_a_gpu():
            exec(FOR_CUDA, {"__name__": "__main__"})
        assert audit_in_process("runs", "job", lambda: exec(FOR_CUDA, {})).verdict == "consistent"
    finding = tl.audit_script("runs", "job", [sys.executable, "job.py", "more"])
    assert finding.verdict == "not_replayable"
    assert "caching_allocator_alloc, in line 26 of" in finding.detail
