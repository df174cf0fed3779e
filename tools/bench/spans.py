"""What keeping states costs a job of 10,000 steps, and what auditing 1% of that job costs.

The job trains a 784-256-256-10 network with Adam, dropout and a scheduler, on shuffled batches of 64, on one thread.
Time is CPU time, the writing thread's included. Start-up, which ends when the data and the model exist, is left out.

Usage: python tools/bench/spans.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

import trainledger as tl
from trainledger.ledger.hooks import states
from trainledger.ledger.leaves.states import checkpointer

STEPS, EPOCH_STEPS = 10_000, 500


def job(folder: str, keep_every: int) -> None:
    """Prints its CPU seconds, and those that went to keeping states. An audit would discard any file that it wrote."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    data = torch.utils.data.TensorDataset(
        torch.rand(64 * EPOCH_STEPS, 784), torch.randint(10, (64 * EPOCH_STEPS,))
    )
    loader = torch.utils.data.DataLoader(data, 64, shuffle=True)
    layers = (
        nn.Linear(784, 256),
        nn.ReLU(),
        nn.Dropout(0.1),
        nn.Linear(256, 256),
        nn.ReLU(),
        nn.Linear(256, 10),
    )
    model = nn.Sequential(*layers)
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    # Two whole jobs differ by more than this cost when the machine's speed drifts, so it is timed where it is spent.
    keeping_s = timed(
        [
            (checkpointer.Checkpointer, "snapshot_generators"),
            (checkpointer.Checkpointer, "boundary"),
            (checkpointer.Checkpointer, "_after_step"),  # It takes the samples of the weights.
            (states.StateRecorder, "_serve"),
        ]
    )
    started_s = time.process_time()
    try:
        with tl.start_run(f"{folder}/runs", run_id=f"every-{keep_every}") as run:
            watched = tl.watch(run, model, optimizer, keep_every=keep_every, also={"scheduler": scheduler})
            for _ in range(STEPS // EPOCH_STEPS):
                for x, y in watched.batches(loader):
                    optimizer.zero_grad()
                    (loss := nn.functional.cross_entropy(model(x), y)).backward()
                    optimizer.step()
                    scheduler.step()
                    run.log({"loss": loss})
    finally:
        time.sleep(0.2)  # For the writing thread to end.
        print(time.process_time() - started_s, sum(keeping_s), flush=True)


def timed(methods) -> list[float]:
    spent_s = []
    for owner, name in methods:
        real = getattr(owner, name)

        def method(*arguments, real=real):
            started_s = time.thread_time()
            try:
                return real(*arguments)
            finally:
                spent_s.append(time.thread_time() - started_s)

        setattr(owner, name, method)
    return spent_s


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for keep_every in (1000, 100):
            command = [sys.executable, __file__, folder, str(keep_every)]
            job_s, keeping_s = map(float, subprocess.check_output(command).split())
            print(
                f"keeping every {keep_every}: {job_s:.1f} s, of which keeping adds {keeping_s / (job_s - keeping_s):.1%}"
            )
        audit_script = tl.audit_script  # Importing it is start-up.
        for first in (5300, 9900):
            started_s, log = time.process_time(), Path(folder, f"from-{first}.log")
            finding = audit_script(
                f"{folder}/runs", "every-100", command, steps=(first, first + 100), log=log
            )
            own_s, replay_s = time.process_time() - started_s, sum(map(float, log.read_text().split()[::2]))
            print(
                f"steps {first} to {first + 100}: {finding.verdict}, at {(own_s + replay_s) / job_s:.1%} of the job "
                f"({replay_s:.2f} s to replay, {own_s:.2f} s to verify, read and compare)"
            )


if __name__ == "__main__":
    job(sys.argv[1], int(sys.argv[2])) if len(sys.argv) > 1 else main()
