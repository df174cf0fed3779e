"""What a logged value has paid for, with several models, optimizers, watches and threads."""

import threading
from contextlib import nullcontext
from importlib import import_module
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import trainledger as tl
from trainledger.ledger.jobs import deferred

X = torch.ones(8, 4)
STEP_FLOPS = 2 * 2 * 8 * 4 * 2


def learner():
    model = nn.Linear(4, 2)
    return model, torch.optim.SGD(model.parameters(), lr=0.1)


def train(model, *optimizers, steps=1):
    for _ in range(steps):
        model(X).sum().backward()
        for each in optimizers:
            each.step()


@pytest.mark.parametrize("numbered", [lambda loop: loop, lambda loop: 1000 * loop, lambda _: None])
def test_a_value_pays_for_the_work_before_it_whatever_its_step(run, ask, numbered):
    (first, own), (second, _) = learner(), learner()
    pair = [torch.optim.SGD([each], lr=0.1) for each in second.parameters()]
    tl.watch(run, first, own)
    tl.watch(run, second, pair)
    for loop in range(3):
        train(first, own, steps=2)
        train(second, *pair)
        run.log({"loss": loop}, step=numbered(loop))
    run.close()
    assert ask("select examples, updates, flops from curves order by value") == [
        (24 * loops, 4 * loops, 3 * STEP_FLOPS * loops) for loops in (1, 2, 3)
    ]


def test_an_untrained_score_costs_nothing_and_stays(run, ask):
    tl.watch(run, *(both := learner()))
    run.log({"loss": 9})
    train(*both)
    run.log({"loss": 5})
    run.log({"loss": 4})
    run.close()
    assert ask("select step, value, examples, updates, flops from curves order by seq") == [
        (0, 9, 0, 0, 0),
        (0, 4, 8, 1, STEP_FLOPS),
    ]


def test_a_second_watch_takes_over_from_the_first(run, ask):
    both = learner()
    for _ in range(2):
        tl.watch(run, *both)
        train(*both, steps=2)
    run.close()
    assert ask("select n_data, flops from budget") == [(32, 4 * STEP_FLOPS)]
    assert ask("select list(step order by seq) from updates") == [([0, 1, 2, 3],)]


def test_two_models_that_share_an_optimizer_share_its_updates(run, ask):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for part in model:
        tl.watch(run, part, optimizer)
    train(model, optimizer, steps=3)
    run.close()
    assert ask("select n_updates, flops from budget") == [(3, 3 * 2 * 8 * (2 * 16 + 3 * 8))]
    assert ask("select step, count(*) from forwards group by step order by step") == [(0, 2), (1, 2), (2, 2)]


@pytest.mark.parametrize("same_model", [True, False])
def test_a_run_that_was_left_open_is_not_charged_for_the_next(tmp_path, ask, same_model):
    both = learner()
    with tl.start_run(tmp_path / "runs", run_id="left") as left:
        tl.watch(left, *both)
        train(*both)
        with tl.start_run(tmp_path / "runs", run_id="next") as run:
            both = both if same_model else learner()
            tl.watch(run, *both)
            X @ X.T
            train(*both, steps=3)
    assert ask("select n_updates, flops from budget order by run_id") == [
        (1, STEP_FLOPS),
        (3, 3 * STEP_FLOPS + 512),
    ]


@pytest.mark.leaf
def test_replicas_are_recorded_in_their_order_whichever_ends_first(tmp_path, ask, monkeypatch):
    """With no accelerator, DataParallel's own threads run on the CPU. Each in turn is made to wait for the other."""
    stubs = {
        "is_available": lambda: True,
        "current_accelerator": lambda **_: SimpleNamespace(type="cpu"),
        "current_stream": nullcontext,
        "device_index": nullcontext,
    }

    class Model(nn.Linear):
        def forward(self, x, waits_for):
            if len(x) == waits_for:
                assert other_is_recorded.wait(10)
            return super().forward(x)

    for rows in (3, 5):
        torch.manual_seed(0)
        model, other_is_recorded = Model(4, 2), threading.Event()
        with tl.start_run(tmp_path / "runs", run_id=f"late{rows}") as run:
            tl.watch(run, model, optimizer := torch.optim.SGD(model.parameters(), lr=0.1))
            model.register_forward_hook(lambda *_, event=other_is_recorded: event.set())
            with monkeypatch.context() as patch:
                for name, stub in stubs.items():
                    patch.setattr(torch.accelerator, name, stub)
                apply = import_module("torch.nn.parallel.parallel_apply").parallel_apply
                outputs = apply([model, model], [(X[:5], rows), (X[:3], rows)], devices=[0, 1])
            torch.cat(outputs).sum().backward()
            optimizer.step()
    assert tl.diff(tmp_path / "runs", "late3", "late5") is None
    assert ask("select list(examples order by seq) from exposures group by run_id") == [([5, 3],)] * 2
    assert ask("select flops from budget") == [(STEP_FLOPS,)] * 2


def test_a_side_thread_waits_on_the_tensors_device_and_outside_any_capture(monkeypatch):
    """The device is a stand-in, which notes what is asked of it."""
    asked = []
    backend = SimpleNamespace(
        is_current_stream_capturing=lambda: False,
        current_stream=lambda _: None,
        device=lambda device: nullcontext(asked.append(device.index)),
        Event=lambda **_: SimpleNamespace(record=lambda _: None, synchronize=lambda: asked.append("wait")),
    )
    driver = SimpleNamespace(
        cuThreadExchangeStreamCaptureMode=lambda mode: asked.append(("mode", mode._obj.value))
    )
    tensor = SimpleNamespace(is_cpu=False, device=torch.device("cuda", 3), detach=lambda: torch.ones(1))
    monkeypatch.setattr(torch, "get_device_module", lambda _: backend)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(deferred.ctypes, "CDLL", lambda _: driver)
    (thread := threading.Thread(target=deferred.copy_to_host(tensor))).start()
    thread.join()
    assert asked == [3, ("mode", 1), "wait"]
    backend.is_current_stream_capturing = lambda: True
    assert deferred.Deferred([tensor], lambda value: [value]).row() == [None]
