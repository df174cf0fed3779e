"""What a check within a tolerance costs the author and the reviewer.

`samples` times the samples of the weights that follow one kept state, beside the steps of the same model.
`span` trains a transformer of over 100 million parameters in bfloat16, and audits it in processes of their own.

Usage: python tools/bench/tolerance_costs.py samples | span
"""

import resource
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import torch
from torch import nn
from torch.nn import functional

import trainledger as tl
from trainledger.ledger.leaves.states import samples
from trainledger.ledger.store.reader import Ledger
from trainledger.replay.leaves.tolerance import startup
from trainledger.replay.scripts.script import STARTUP

WORDS, TOKENS = 8192, 32


def train(ledger, width, layers, steps, device):
    """It keeps a state at its start and one at its end, so it is a single span. Returns its number of parameters."""
    torch.manual_seed(0)
    blocks = (
        nn.TransformerEncoderLayer(width, 4, 4 * width, 0, "gelu", batch_first=True, norm_first=True)
        for _ in range(layers)
    )
    model = nn.Sequential(nn.Embedding(WORDS, width), *blocks, nn.Linear(width, WORDS)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def loss():
        tokens = torch.randint(WORDS, (2, TOKENS)).to(device)
        with torch.autocast(device, torch.bfloat16) if device == "cuda" else nullcontext():
            return functional.cross_entropy(model(tokens).float().flatten(0, 1), tokens.flatten())

    with tl.start_run(ledger, run_id="job") as run:
        for _ in tl.watch(run, model, optimizer, keep_every=steps).batches(range(steps)):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()
        with torch.no_grad():
            model.eval()
            run.log({"test/loss": loss()})
    return sum(each.numel() for each in model.parameters())


def time_samples(ledger, steps=100):
    spent_s = []

    def timed(function):
        def call(*arguments):
            began = time.thread_time()
            result = function(*arguments)
            spent_s.append(time.thread_time() - began)
            return result

        return call

    sampler = samples.WeightSampler
    with (
        mock.patch.object(sampler, "begin", timed(sampler.begin)),
        mock.patch.object(sampler, "after_step", timed(sampler.after_step)),
        mock.patch.object(samples, "_filled", timed(samples._filled)),
    ):
        began = time.process_time()
        parameters = train(ledger, 64, 6, steps, "cpu")
        total_s = time.process_time() - began
    values = Ledger(ledger).table("weight_sample")["values"].to_pylist()
    print(f"{parameters:,} parameters, a state every {steps} steps of {total_s / steps * 1000:.0f} ms")
    print(
        f"{len(values)} samples: {sum(spent_s) * 1000:.1f} ms, {sum(spent_s) / total_s:.2%} of the CPU time"
    )
    print(f"{sum(map(len, values)) / 1000:.0f} kB for the state")


def record_as_if_on_a_gpu(ledger):
    """The stand-ins for CUDA round each product to bfloat16. The job records that it had a GPU."""
    from msgspec.structs import replace

    from trainledger.ledger.numerics import jobs

    sys.path += map(str, [STARTUP, *startup.__path__])
    from trainledger_cuda import install

    real = jobs.numerics_of
    jobs.numerics_of = lambda *arguments: replace(real(*arguments), device="cuda stand-in")
    with install(setattr, "bfloat16", 12345, had_gpu=True):
        print(f"{train_large(ledger):,} parameters")


def train_large(ledger):
    return train(ledger, 768, 13, 4, "cuda")


def audit_span(ledger):
    began = time.monotonic()
    finding = tl.audit_script(ledger, "job", [sys.executable, __file__, "train", ledger])
    own, replays = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(f"{finding.verdict}. {finding.detail}")
    cpu_s = sum(each.ru_utime + each.ru_stime for each in (own, replays))
    print(f"{cpu_s:.0f} s of CPU time, {time.monotonic() - began:.0f} s by the clock")
    print(f"{(own.ru_maxrss + replays.ru_maxrss) * 1024 / 1e9:.1f} GB at most, with the largest replay")


def span(ledger):
    for part in ("record", "audit"):
        subprocess.run([sys.executable, __file__, part, ledger], check=True)


if __name__ == "__main__":
    parts = {"record": record_as_if_on_a_gpu, "audit": audit_span, "train": train_large}
    if sys.argv[2:]:
        parts[sys.argv[1]](sys.argv[2])
    else:
        with tempfile.TemporaryDirectory() as folder:
            {"samples": time_samples, "span": span}[sys.argv[1]](str(Path(folder, "runs")))
