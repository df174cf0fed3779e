"""The files of a kept state, and loops of other shapes than the usual one."""

import collections
import math
import threading

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import trainledger as tl
from tests.replay.spans import Killed
from trainledger.ledger.hooks import states
from trainledger.ledger.leaves.states import writing
from trainledger.ledger.leaves.states.state_files import StateFiles


def kept_and_read(run, ask, value):
    recorder = states.StateRecorder(run)
    writing.StateWriter(run, recorder).keep({"value": value}, 0, store=True, background=True)
    recorder.close()
    run.commit()
    [(digest,)] = ask("select digest from checkpoints where part = 'index.json'")
    return StateFiles(run.recording.folder, digest).read("value")


def test_values_come_back_with_their_types_and_bits(run, ask):
    value = {
        0: (1, 2**100, -0.0, math.inf, None, True, "é", b"\0"),
        (1, "a"): [
            collections.Counter({3: 1}),
            collections.deque([1], 5),
            {2, 1},
            np.float32(0.1),
            np.arange(3, dtype="u4"),
        ],
        "tensors": [
            torch.ones(2, 3).T.bfloat16(),
            torch.empty(0, 2),
            torch.tensor(True),
            torch.arange(6)[::2],
        ],
    }
    assert repr(kept_and_read(run, ask, value)) == repr(value)


def test_what_cannot_be_kept_is_named(run, ask):
    with pytest.raises(tl.BadInput, match=r"cannot save value/rule/0: it is a builtin_function"):
        kept_and_read(run, ask, {"rule": [print]})


def test_a_state_is_copied_at_once_and_written_later_within_a_bound(run, ask, monkeypatch):
    real, may_write, waiting = writing.store_blob, threading.Event(), []
    monkeypatch.setattr(writing, "store_blob", lambda *given: may_write.wait() and real(*given))
    monkeypatch.setattr(states, "MAX_HELD_BYTES", 1000)
    recorder, weights = states.StateRecorder(run), torch.zeros(100)
    writing.StateWriter(run, recorder).keep({"value": weights}, 0, store=True, background=True)
    weights += 1  # Training goes on while nothing has been written.
    threading.Timer(0.2, lambda: (waiting.append(recorder._held_bytes), may_write.set())).start()
    writing.StateWriter(run, recorder).keep(
        {"value": [weights + each for each in range(9)]}, 1, store=True, background=True
    )
    assert waiting == [800]
    recorder.close()
    run.commit()
    [(digest,)] = ask("select digest from checkpoints where part = 'index.json' and step = 0")
    assert not StateFiles(run.recording.folder, digest).read("value").any()


def test_a_full_disk_completes_no_state_and_stops_the_job(run, ask, monkeypatch):
    def full(*_):
        raise tl.WriteFailed("no space left")

    monkeypatch.setattr(writing, "store_blob", full)
    with pytest.raises(tl.WriteFailed):
        kept_and_read(run, ask, torch.ones(3))
    run.commit()
    assert ask("from checkpoints") == []


def stream():
    while True:
        yield torch.randn(2, 3)


def sources(kind):
    """Each yields what one pass goes through. All draw their order or their data while dropout draws too."""
    x, own, endless = torch.arange(30.0).view(10, 3), torch.Generator().manual_seed(1), stream()
    loader = DataLoader(x, 2, shuffle=True, generator=own)
    while True:
        yield {
            "permuted": lambda: x[torch.randperm(10)].split(2),
            "own generator": lambda: loader,
            "stream": lambda: endless,
        }[kind]()


@pytest.mark.parametrize("kind", ["permuted", "own generator", "stream"])
@pytest.mark.parametrize("killed_at", [1, 4, 9, 10])
def test_other_kinds_of_loop_resume_in_the_same_bits(tmp_path, kind, killed_at):
    def train(run_id, killed_at=None):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(3, 1))
        optimizer = torch.optim.SGD(model.parameters(), 0.001)
        with tl.start_run(tmp_path, run_id=run_id, resume=True) as run:
            watched = tl.watch(run, model, optimizer, keep_every=1)
            for _, source in zip(range(3), sources(kind), strict=False):
                for x in watched.batches(source):
                    if watched.step == killed_at:
                        raise Killed
                    model(x).sum().backward()
                    optimizer.step()
                    optimizer.zero_grad()
                    if watched.step % 4 == 0:
                        break
        return model[1].weight

    with pytest.raises(Killed):
        train("job", killed_at)
    assert torch.equal(train("job"), train("unbroken"))
    assert tl.diff(tmp_path, "job", "unbroken") is None


def test_a_loop_that_never_takes_its_batches_from_the_handle_is_told(run):
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters())
    tl.watch(run, model, optimizer, keep_every=1)
    model(torch.ones(1, 1))
    with pytest.warns(UserWarning, match="no checkpoint will be saved"):
        optimizer.step()
