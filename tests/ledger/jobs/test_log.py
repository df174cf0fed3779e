"""`run.log`, in each way that people call it, and with values that are still on a device."""

import json
import math
import threading
import time
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import trainledger as tl
from tests.building import rows
from trainledger.ledger.store.reader import Ledger


def logged(folder):
    found = Ledger(folder).table("scalars").sort_by("time_ns").to_pylist()
    return [(row["step"], dict(zip(row["names"], row["values"], strict=True))) for row in found]


def test_every_way_of_giving_the_step(tmp_path):
    with tl.start_run(tmp_path, run_id="job") as run:
        run.log({"train": {"loss": 0.3, "by_class": {0: torch.tensor(0.5)}}})
        run.log({"a": 1})
        run.log({"a": 2}, step=7)
        run.log({"a": 3})
        run.log(0, {"a": 4})
        run.log({"a": 5}, 20)
        run.log(step=21, values={"a": 6})
        run.log(22, values={"a": 7})
    with tl.start_run(tmp_path, run_id="job", resume_from=15) as run:
        run.log({"a": 8})
    assert logged(tmp_path) == [
        (0, {"train/loss": 0.3, "train/by_class/0": 0.5}),
        *((step, {"a": value}) for value, step in enumerate([1, 7, 8, 0, 20, 21, 22, 15], 1)),
    ]


@pytest.mark.parametrize(
    "odd", [None, {"b": 1.0, "a": 2.0}, {"a": None, "b": 2}, {"a": 1.0, "b": np.float32(2)}]
)
def test_a_burst_keeps_each_step_name_and_bit_whatever_comes_between(tmp_path, monkeypatch, odd):
    monkeypatch.setattr("trainledger.ledger.jobs.committer.COMMIT_INTERVAL_S", 60)
    numbers = [0.1, -0.0, math.inf, 3, 2**70, 5e-324]
    given = [(2**62 + step, {"a": step, "b": numbers[step % 6]}) for step in range(3000)]
    given[1500:1500] = [(7, odd)] if odd else []
    began_ns = time.time_ns()
    with tl.start_run(tmp_path) as run:
        for step, values in given:
            run.log(step, values)
    found = Ledger(tmp_path).table("scalars").to_pylist()
    assert [(row["step"], row["names"], repr(row["values"])) for row in found] == [
        (step, list(values), repr([each if each is None else float(each) for each in values.values()]))
        for step, values in given
    ]
    assert [row["seq"] - found[0]["seq"] for row in found] == list(range(len(given)))
    assert began_ns <= found[0]["time_ns"] <= found[-1]["time_ns"] <= time.time_ns()


def test_with_no_step_a_value_goes_at_the_step_last_trained_on(tmp_path):
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with tl.start_run(tmp_path) as run:
        tl.watch(run, model, optimizer)
        for step in range(10):
            model(torch.ones(1, 2)).sum().backward()
            optimizer.step()
            if step % 5 == 4:
                run.log({"a": 1})
                run.log({"b": 1})
    assert [step for step, _ in logged(tmp_path)] == [4, 4, 9, 9]


def test_mistakes_are_named_and_take_no_step(tmp_path):
    endless = {}
    endless["again"] = endless
    with tl.start_run(tmp_path) as run:
        for arguments, options, message in [
            (("loss", 0.3), {}, "expected a dict"),
            ((1, {"a": 1}), {"step": 2}, "expected a dict"),
            (({"a": 1}, 1, 2), {}, "at most one step"),
            (({"a": 1},), {"step": -1}, "step"),
            (({"a": {"b": "c"}},), {}, "'a/b' should be one number"),
            (({"a/b": 1, "a": {"b": 2}},), {}, "'a/b' is given twice"),
            ((endless,), {}, "nested 32 deep"),
        ]:
            with pytest.raises(tl.BadInput, match=message):
                run.log(*arguments, **options)
        run.log({"a": 1})
    assert logged(tmp_path) == [(0, {"a": 1})]


class Device:
    """Stands in for a GPU. What is copied from it is rubbish until the copy's event has been waited for."""

    type = "cuda"

    def __init__(self):
        self.queue, self.waiters, self.broken = [], set(), False
        self.idle = threading.Event()

    def synchronize(self):
        self.waiters.add(threading.current_thread())
        assert self.idle.wait(30)
        if self.broken:
            raise RuntimeError("CUDA error: device-side assert triggered")
        while self.queue:
            self.queue.pop(0)()


class OnDevice:
    is_cpu = is_sparse = False

    def __init__(self, device, tensor):
        self.device, self.tensor = device, tensor
        self.numel, self.is_complex = tensor.numel, tensor.is_complex

    def detach(self):
        return self

    def item(self):
        assert self.numel() != 1, "this would wait for the device"
        return self.tensor.item()

    def to(self, target, non_blocking, copy):
        assert target == "cpu" and non_blocking
        result, source = torch.full_like(self.tensor, -99), self.tensor.clone()
        self.device.queue.append(lambda: result.copy_(source))
        return result


@pytest.fixture
def device(monkeypatch):
    gpu = Device()
    event = SimpleNamespace(record=lambda stream: None, synchronize=gpu.synchronize)
    backend = SimpleNamespace(
        Event=lambda blocking: event,
        current_stream=lambda device: None,
        is_current_stream_capturing=lambda: False,
        device=nullcontext,
    )
    real = torch.get_device_module
    monkeypatch.setattr(
        torch, "get_device_module", lambda which=None: backend if which is gpu else real(which)
    )
    yield gpu
    gpu.idle.set()


def test_a_value_on_a_device_is_fetched_later_and_keeps_its_place(tmp_path, device):
    with tl.start_run(tmp_path) as run:
        run.log(
            {"a": OnDevice(device, torch.tensor([[0.25]])), "b": 2, "c": OnDevice(device, torch.tensor(3))}
        )
        run.log({"a": 1.0})
        with pytest.raises(tl.BadInput, match="'w' should be one number"):
            run.log({"w": OnDevice(device, torch.ones(2))})
        with pytest.raises(tl.BadInput, match="step"):
            run.log(-1, {"a": OnDevice(device, torch.ones(1))})
        device.idle.set()
    assert threading.current_thread() not in device.waiters
    found = rows(tmp_path, "select step, name, value from metrics order by seq, name")
    assert [tuple(row.values()) for row in found] == [(0, "a", 0.25), (0, "b", 2), (0, "c", 3), (1, "a", 1)]


def test_a_device_that_fails_leaves_null_and_the_run_still_ends(tmp_path, device):
    device.broken = True
    device.idle.set()
    with tl.start_run(tmp_path) as run:
        run.log({"a": OnDevice(device, torch.tensor(0.25)), "b": 2})
    assert logged(tmp_path) == [(0, {"a": None, "b": 2})]
    assert Ledger(tmp_path).table("run_end").num_rows == 1


def test_any_key_of_a_config_is_stored_as_text(tmp_path):
    tl.start_run(tmp_path, config={"w": {(0, 1): 0.5, None: 1, True: 2, 3: 4, torch.float16: 5}}).close()
    [config] = Ledger(tmp_path).table("run_start")["config"].to_pylist()
    assert json.loads(config) == {"w": {"(0, 1)": 0.5, "None": 1, "True": 2, "3": 4, "torch.float16": 5}}
