"""A small deterministic job that can be stopped and resumed, and audits of it that start no process."""

import copy
import os
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest import mock

import pytest
import torch
from msgspec.structs import replace

import trainledger as tl
from trainledger.ledger.numerics import jobs as numerics
from trainledger.replay.scripts.script import STARTUP, Script
from trainledger.replay.scripts.startup import sitecustomize


@contextmanager
def in_process(script):
    """Within this, the function `script` stands for any command that an audit runs."""

    def call(self, scratch, environment, output):
        try:
            with (
                mock.patch.dict(os.environ, environment),
                pytest.MonkeyPatch.context() as patch,
                ExitStack() as stack,
            ):
                patch.syspath_prepend(STARTUP)
                sitecustomize.prepare(partial(patch.setattr, raising=False), stack.enter_context)
                script()
        except SystemExit as stopped:
            return stopped.code
        except tl.BadInput as error:
            output.write(str(error).encode())
            return 1
        return 0

    with mock.patch.object(Script, "_call", call):
        yield


@contextmanager
def as_if_on_a_gpu(device_seed=12345):
    """Within this, a job that names CUDA trains on the CPU in its own precision, and records that it had a GPU."""
    from trainledger.replay.leaves.tolerance.stand_ins import arithmetic

    real = numerics.numerics_of

    def recorded(*arguments):
        return replace(real(*arguments), device="cuda stand-in")

    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.syspath_prepend(STARTUP)
        patch.setattr(numerics, "numerics_of", recorded)
        with mock.patch.dict(os.environ, arithmetic(None, device_seed, had_gpu=True)):
            sitecustomize.prepare(partial(patch.setattr, raising=False), stack.enter_context)
        yield


def audit_in_process(ledger, run_id, script, **options):
    with in_process(script):
        return tl.audit_script(ledger, run_id, ["train"], **options)


class Stop(Exception):
    pass


def train(ledger, *, steps=10, stop_at=None, saved=None, save_every=1, evaluate_first=True, **labels):
    """Trains from `saved`, if given, until step `stop_at`. Returns what it last saved, as a script would to a file.

    Every third step is followed by an evaluation, which comes before the save if `evaluate_first`.
    """
    with torch.random.fork_rng():
        torch.manual_seed(0)
        x = torch.randn(steps + 1, 4, 3)
        model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Dropout(0.2), torch.nn.Linear(4, 1))
        optimizer = torch.optim.SGD(model.parameters(), 0.05, 0.9)

        def save(step):
            return copy.deepcopy((step, model.state_dict(), optimizer.state_dict(), torch.get_rng_state()))

        saved = saved or save(None)
        first = saved[0]
        model.load_state_dict(saved[1])
        optimizer.load_state_dict(copy.deepcopy(saved[2]))
        torch.set_rng_state(saved[3])
        saved = save(first or 0)
        labels = {"run_id": "job", "method": "sgd", "seed": 0, "config": {"lr": 0.05}} | labels
        try:
            with tl.start_run(ledger, resume_from=first, **labels) as run:
                tl.watch(run, model, optimizer, checkpoint_every=4)
                for step in range(first or 0, steps):
                    optimizer.zero_grad()
                    loss = model.train()(x[step]).square().mean()
                    if step == stop_at:
                        raise Stop
                    loss.backward()
                    optimizer.step()
                    run.log(step, {"loss": loss})
                    for evaluating in (evaluate_first, not evaluate_first):
                        if evaluating and step % 3 == 2:
                            with torch.no_grad():
                                run.emit(tl.Evaluation(score=model.eval()(x[-1]).mean(), metric="mean"))
                        if not evaluating and (step + 1) % save_every == 0:
                            saved = save(step + 1)
        except Stop:
            pass
    return saved
