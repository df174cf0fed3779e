"""Loops that carry variables of their own, and scripts whose settings change at a resumption."""

import math
import time
from contextlib import suppress

import pytest
import torch
from torch.optim import lr_scheduler

import trainledger as tl
from tests.building import rows
from tests.jobs import Stop


def prefetching(ledger, shape, kill=None):
    """Returns its weights and variables. The next batch is fetched before `backward`."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(4, 1))
    optimizer = torch.optim.AdamW(model.parameters())
    with suppress(Stop), tl.start_run(ledger, run_id="job", resume=True) as run:
        timers = {"began": time.time(), 1: 0}
        watched = tl.watch(run, model, optimizer, keep_every=4, also={"timers": timers})
        number, x, best, epochs = 0, torch.randn(8, 4), math.inf, []
        run.log({"size": 5})
        for epoch in range(3):
            if shape == "nested":
                epochs = watched.carry(epochs)
            for _ in iter(int, 1) if shape == "endless" else watched.batches(range(5)):
                number, x, best = watched.carry(number, x, best)
                if number == kill:
                    raise Stop
                optimizer.param_groups[0]["lr"] = 0.1 / (1 + number)
                loss = model(x).square().mean()
                x, best = torch.randn(8, 4), min(best, loss.item())
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                timers[1] += 1
                if (number := number + 1) == 15:
                    return model[1].weight.tolist(), best, timers[1], epochs
            if shape == "nested":
                epochs = [*epochs, (epoch, best)]
    return None


@pytest.mark.parametrize("shape", ["endless", "batches", "nested"])
@pytest.mark.parametrize("kill", [2, 8, 13])
def test_a_loop_goes_on_with_what_it_carries(tmp_path, shape, kill):
    unbroken = prefetching(tmp_path / "unbroken", shape)
    prefetching(tmp_path / "killed", shape, kill)
    assert prefetching(tmp_path / "killed", shape) == unbroken
    assert rows(tmp_path / "killed", "select max(resume_from) as step from attempts") == [
        {"step": kill // 4 * 4}
    ]
    assert len(rows(tmp_path / "killed", "from metrics_lineage")) == 1


def test_each_carried_value_and_each_entry_of_a_dict_is_a_file_of_its_own(tmp_path):
    digests = []
    for name in "ab":
        prefetching(tmp_path / name, "endless")
        kept = rows(tmp_path / name, "select part, digest from checkpoints where kept and step = 8")
        digests.append({row["part"]: row["digest"] for row in kept})
    assert {"carried/0.json", "carried/1", "carried/2.json", "also/timers/1.json"} < digests[0].keys()
    differing = {part for part, digest in digests[0].items() if digests[1][part] != digest}
    assert differing == {"also/timers/began.json", "index.json"}


SCHEDULES = {
    "none": lambda optimizer, length: None,
    "cosine": lambda optimizer, length: lr_scheduler.CosineAnnealingLR(optimizer, length, eta_min=0.001),
    "one cycle": lambda optimizer, length: lr_scheduler.OneCycleLR(
        optimizer, optimizer.defaults["lr"], length
    ),
    "warm-up": lambda optimizer, length: lr_scheduler.SequentialLR(
        optimizer,
        [lr_scheduler.LinearLR(optimizer, total_iters=2), lr_scheduler.StepLR(optimizer, length // 6)],
        [2],
    ),
}


def settings_by_step(ledger, schedule, lr=0.1, decay=0.0, length=12, kill=None):
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr, momentum=0.9, weight_decay=decay)
    scheduler, used = SCHEDULES[schedule](optimizer, length), {}
    with suppress(Stop), tl.start_run(ledger, run_id="job", resume=True) as run:
        watched = tl.watch(run, model, optimizer, keep_every=4, also=scheduler and {"scheduler": scheduler})
        for step in watched.batches(range(12)):
            if step == kill:
                raise Stop
            used[step] = [optimizer.param_groups[0][key] for key in ("lr", "weight_decay", "momentum")]
            model(torch.ones(1, 2)).sum().backward()
            optimizer.step()
            if scheduler:
                scheduler.step()
    return used


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("change", [{}, {"lr": 0.02}, {"decay": 0.5}, {"length": 24}])
def test_a_changed_setting_takes_effect_and_a_schedule_keeps_its_place(tmp_path, schedule, change):
    from_the_start = settings_by_step(tmp_path / "unbroken", schedule, **change)
    settings_by_step(tmp_path / "killed", schedule, kill=6)
    resumed = settings_by_step(tmp_path / "killed", schedule, kill=10, **change)
    assert resumed == {step: from_the_start[step] for step in range(4, 10)}
    again = settings_by_step(tmp_path / "killed", schedule, **change)
    assert again == {step: from_the_start[step] for step in range(8, 12)}
