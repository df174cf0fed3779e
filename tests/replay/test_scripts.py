"""Audits and diffs of ordinary scripts that use `watch`."""

import runpy
import sys

import pytest
import torch

import trainledger as tl
from tests.building import rows
from tests.forging import forge, insert_rows, set_value
from tests.jobs import audit_in_process

SCRIPT = """
import time, torch, trainledger as tl
options = {"init": 0, "shuffle": 0, "late_lr": 0.1, "steps": 12} | globals().get("options", {})
torch.manual_seed(7)
data = torch.utils.data.TensorDataset(torch.randn(24, 5), torch.randint(2, (24,)))
torch.manual_seed(options["init"])
model = torch.nn.Sequential(torch.nn.Linear(5, 4), torch.nn.ReLU(), torch.nn.Linear(4, 2))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
torch.seed() if options["shuffle"] is None else torch.manual_seed(options["shuffle"])
loaders = [torch.utils.data.DataLoader(data, 4, shuffle=shuffle) for shuffle in (False, True)]
with tl.start_run("runs", seed=0, config={"lr": 0.1}) as run:
    tl.watch(run, model, optimizer, checkpoint_every=5)
    for step, (x, y) in zip(range(options["steps"]), (batch for loader in loaders for batch in loader)):
        optimizer.param_groups[0]["lr"] = 0.1 if step < 3 else options["late_lr"]
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        run.log(step, {"loss": loss, "step_time": time.time(), "sentiment": 0.5})
"""


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text(SCRIPT)

    def call(**options):
        with torch.random.fork_rng():
            return runpy.run_path("train.py", {"options": options})["run"].id

    return call


@pytest.mark.leaf
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, None),
        ({"init": 1}, ("initialisation", 0, "0.weight", 0)),
        ({"shuffle": 1}, ("data", 6, "0.weight", 10)),
        ({"late_lr": 0.2}, ("arithmetic", 4, "0.weight", 5)),
        ({"steps": 10}, ("length", 10, None, None)),
    ],
)
def test_diff_names_what_differed_first(train, options, expected):
    parting = tl.diff("runs", train(), train(**options))
    assert (parting and (parting.cause, parting.step, parting.part, parting.part_step)) == expected


@pytest.mark.leaf
def test_the_reviewers_command_runs_into_a_scratch_ledger(cli, train):
    run_id = train()
    seal = tl.seal("runs")
    outcome = cli("audit", "runs", "--run", run_id, "--format", "json", "--", sys.executable, "train.py")
    assert (outcome.status, outcome.rows[0]["verdict"]) == (0, "exact")
    assert tl.seal("runs") == seal
    assert cli("audit", "runs").status == 3
    assert "started no run" in tl.audit_script("runs", run_id, ["false"]).detail
    assert cli("audit", "runs", "--run", run_id, "--", "./absent").status == 2


def test_an_unseeded_loader_differs_in_its_data_at_the_first_step_where_it_does(train):
    finding = audit_in_process("runs", train(shuffle=None), lambda: train(shuffle=None))
    assert finding.verdict == "inconclusive"
    assert "At step 6 the ledger has the batch's hash" in finding.detail
    assert (
        "Two runs of the command differ" in finding.detail and "Seed every random generator" in finding.detail
    )


@pytest.fixture
def audit_here(train):
    return lambda ledger, run_id, **options: audit_in_process(ledger, run_id, train, **options)


@pytest.mark.parametrize(("processor", "verdict"), [(None, "mismatch"), ("another", "inconclusive")])
def test_other_arithmetic_is_inconclusive_only_on_another_machine(train, audit_here, processor, verdict):
    run_id = train(late_lr=0.2)
    own = rows("runs", "select processor from environments")[0]["processor"]
    forge("runs", "claimed", set_value("environment", "processor", processor or own))
    assert audit_here("claimed", run_id).verdict == verdict


@pytest.mark.parametrize(
    ("edit", "verdict", "detail"),
    [
        (
            set_value("scalars", "values", lambda row: [row["values"][0], 0, 0.5]),
            "exact",
            "Not confirmed: step_time",
        ),
        (set_value("scalars", "values", lambda row: [*row["values"][:2], 0.9]), "mismatch", "sentiment"),
        (insert_rows("update", lambda row: row["step"] == 3, attempt=1), "mismatch", "never began"),
        (set_value("run_start", "seed", 7), "mismatch", "Its seed is 7"),
        (set_value("run_start", "config", '{"lr":5}'), "inconclusive", "lr = 5"),
    ],
)
def test_only_timings_of_a_job_can_be_altered(train, audit_here, edit, verdict, detail):
    run_id = train()
    assert forge("runs", "forged", edit)
    finding = audit_here("forged", run_id)
    assert (finding.verdict, detail in finding.detail) == (verdict, True)


def test_names_that_do_not_pair_with_values_are_corrupt(train, audit_here):
    run_id = train()
    forge("runs", "forged", set_value("scalars", "names", ["accuracy"], lambda row: row["step"] == 3))
    with pytest.raises(tl.CorruptLedger, match="different number of names"):
        audit_here("forged", run_id)
