"""The core records, queries, compares and audits a job by itself."""

import re
import subprocess
import sys

from tests.without_leaves import TESTS, environment_without_leaves

JOB = """
import sys
import torch
import trainledger as tl

torch.manual_seed(0)
model = torch.nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
with tl.start_run("runs", run_id="job") as run:
    watched = tl.watch(run, model, optimizer)
    for x in watched.batches(list(torch.randn(4, 2, 3))):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        run.log({"loss": loss})
unused = "numerics.exact", "leaves.states", "leaves.trainers", "leaves.streaming", "leaves.files"
assert not [name for name in sys.modules if name.removeprefix("trainledger.ledger.").startswith(unused)]
"""
REVIEW = """
import sys
from importlib.util import find_spec
import trainledger as tl
from trainledger.cli import app

for leaf in ("learners", "ledger.leaves", "ledger.numerics.exact", "queries.leaves", "replay.leaves"):
    assert find_spec(f"trainledger.{leaf}") is None
for seed in range(6):
    for method, score in (("good", 0.9 + seed**2 / 1000), ("poor", 0.5)):
        with tl.start_run("scores", method=method, seed=seed) as run:
            run.log(0, {"accuracy": score})
for command in (
    ["--help"],
    ["list", "scores"],
    ["compare", "scores", "--metric", "accuracy", "--at", "steps"],
    ["audit", "runs", "--run", "job", "--", sys.executable, "job.py"],
):
    assert not app(command, standalone_mode=False), command
"""


def test_a_watched_job_loads_no_leaf_that_it_does_not_use_and_is_reviewed_without_any_leaf(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    subprocess.run([sys.executable, "job.py"], cwd=tmp_path, check=True)
    environment = environment_without_leaves(tmp_path / "installed")
    done = subprocess.run(
        [sys.executable, "-c", REVIEW], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "good is better than poor" in done.stdout + done.stderr and "exact" in done.stdout


def test_the_architecture_page_names_every_leaf_and_only_files_that_exist():
    root = TESTS.parent
    page = (root / "docs/architecture.md").read_text(encoding="utf-8")
    sources = ("ledger", "learners", "queries", "replay", "tests", "tools")
    paths = [f"/{each.relative_to(root)}" for source in sources for each in (root / source).rglob("*")]
    named = re.findall(r"`([a-z_][a-z0-9_/]*(?:\.py|\.sql|\.js|/))`", page)
    endings = {f"/{name.rstrip('/')}" for name in named} - {f"/{source}" for source in sources}
    assert named and not [each for each in endings if not any(path.endswith(each) for path in paths)]
    leaves = {str(each.parent.relative_to(root)) for each in root.glob("[lqr]*/leaves/*/__init__.py")}
    assert leaves and not [each for each in leaves if f"`{each}/`" not in page and "studies" not in each]
