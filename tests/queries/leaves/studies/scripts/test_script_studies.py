"""A study of scripts, from its file to its verdict. `scenarios.py` has the cases that take many processes."""

import re
import shutil
from statistics import fmean, stdev

import msgspec
import pytest

import trainledger as tl
from tests.building import rows
from tests.forging import drop_rows, forge, insert_rows, set_value
from tests.queries.leaves.studies.scripts.project import final_test_loss, state_of, write_project
from trainledger.ledger.leaves.studies.plan import registered_script_plans
from trainledger.ledger.store.reader import Ledger


def test_the_screen_chooses_by_select_by_and_the_claim_is_judged_on_fresh_seeds(finished):
    study, ledger, result = finished
    state = result.claim
    assert (result.planned, result.completed, state.verdict, state.faults) == (14, 14, "supported", [])
    assert {method: each["lr"] for method, each in state.chosen.items()} == {"adamw": 0.01, "sgd": 0.01}
    for method in ("adamw", "sgd"):
        expected = fmean(final_test_loss(method, 0.01, seed) for seed in range(1, 6))
        assert state.judgement.means[method] == pytest.approx(expected)
        assert state.searches[method].cost == 2 * 4
    assert {each.check for each in state.findings} == {"tuning_range"}
    assert not (study.parent / "elsewhere").exists()
    assert rows(ledger, "select distinct role, study, status from runs") == [
        {"role": "job", "study": "optimizers", "status": "completed"}
    ]


def test_a_value_reaches_the_script_as_one_word_and_its_output_is_kept(finished):
    _, ledger, result = finished
    for run in result.claim.runs:
        note = "two words; $(echo x) > 'y' {z}" if run.method == "adamw" else ""
        assert (ledger / "output" / f"{run.run_id}.log").read_text() == f"note: {note!a}\n"


def test_the_commands_show_the_claim(finished, cli, tmp_path):
    _, ledger, result = finished
    analysed = cli("analyze", ledger)
    assert (analysed.status, analysed.out.splitlines()[-1]) == (0, result.claim.sentence)
    losses = [final_test_loss("sgd", 0.01, seed) for seed in range(1, 6)]
    assert f"| {fmean(losses):.3f} ± {stdev(losses) / 5**0.5:.3f} | 5 | 2 | 8 |" in cli("table", ledger).out
    assert cli("report", ledger, "-o", tmp_path / "report.html").status == 0
    page = (tmp_path / "report.html").read_text()
    assert re.search('class="headline">(.*)</p>', page)[1] == result.claim.sentence
    assert re.findall("<h2>(.*)</h2>", page)[:2] == ["Curves against cost", "Tuning"]


def test_each_way_of_rewriting_the_ledger_is_named(finished, cli, tmp_path):
    _, ledger, result = finished
    ids = {(run.method, run.seed): run.run_id for run in result.claim.runs}

    def of(method, seed, **others):
        return lambda row: row["run_id"] == ids[method, seed] and others.items() <= row.items()

    other_settings = msgspec.json.encode(result.claim.chosen["sgd"] | {"lr": 0.001}).decode()
    edits = [
        drop_rows("run_start", of("adamw", 1)),
        insert_rows("run_start", of("sgd", 1), run_id="extra", attempt=7),
        set_value("run_start", "seed", 77, of("adamw", 2)),
        set_value("launch", "command", lambda row: [*row["command"], "--steps=9"], of("adamw", 3)),
        set_value("source", "digest", "0" * 64, of("adamw", 4, path="train.py")),
        set_value("source", "digest", "1" * 64, of("adamw", 5, path="scale.txt")),
        set_value("run_start", "time_ns", 1, of("sgd", 2)),
        set_value("script_exit", "status", 3, lambda row: row["planned_run"] == ids["sgd", 3]),
        set_value("choice", "settings", other_settings, lambda row: row["method"] == "sgd"),
    ]

    def edit(tag, batch):
        for each in edits:
            batch = each(tag, batch)
        return batch

    forge(ledger, tmp_path / "forged", edit)
    outcome = cli("check", tmp_path / "forged", "--offenders", "--format", "json")
    found = {(row["check"], row["run_id"]): row["detail"] for row in outcome.rows if not row["notice"]}
    assert outcome.status == 1
    for key, words in {
        ("planned_runs", ids["adamw", 1]): "is missing from the ledger",
        ("unlisted_runs", "extra"): "the plan does not list it",
        ("commands", ids["adamw", 2]): "records its seed as 77",
        ("commands", ids["adamw", 3]): "--steps=9",
        ("code", ids["adamw", 4]): "train.py that differs from the registered code",
        ("plan", ids["sgd", 2]): "began before the plan was registered",
        ("attempts", ids["sgd", 3]): "exited with status 3",
        ("choice", None): "by val/loss the best setting is lr = 0.01",
    }.items():
        assert words in found[key]
    assert any(check == "inputs" and "scale.txt" in detail for (check, _), detail in found.items())


def test_a_budget_picked_afterwards_gets_no_verdict(finished, tmp_path):
    ledger = shutil.copytree(finished[1], tmp_path / "ledger")
    study = write_project(tmp_path / "project", {'at = "updates"': 'at = "updates"\nbudget = 2'})
    with pytest.warns(UserWarning, match="another plan named optimizers|It will get no verdict") as caught:
        tl.register_study(study, ledger)
    assert sum("It will get no verdict" in str(each.message) for each in caught) == 1
    state = state_of(ledger, list(registered_script_plans(Ledger(ledger)))[-1])
    assert state.verdict == "inconclusive"
    assert "its claim.budget could be picked afterwards" in state.sentence


def test_another_name_in_another_file_does_not_make_seen_seeds_fresh(finished, tmp_path):
    ledger = shutil.copytree(finished[1], tmp_path / "ledger")
    first = write_project(tmp_path / "project")
    second = first.with_name("second.toml")
    second.write_text(first.read_text().replace('"optimizers"', '"again"').replace('"updates"', '"steps"'))
    with pytest.raises(tl.BadInput, match=r"its claim.at could be picked afterwards. It will get no verdict"):
        tl.run_study(second, ledger)
    assert Ledger(ledger).table("script_exit").num_rows == 14


def test_settings_are_chosen_at_the_budget_of_the_test_and_unequal_costs_are_foretold(tmp_path):
    """The small model ends within the large one's first step, after which the large one's best rate changes."""
    study = write_project(tmp_path / "project", {'"updates"': '"flops"'})
    study.with_name("train.py").write_text(
        "import sys\nimport trainledger as tl\n"
        "method, lr = sys.argv[2], float(sys.argv[4])\n"
        "with tl.start_run('runs') as run:\n"
        "    for step in range(2):\n"
        "        run.emit(tl.Forward(step=step, examples=1, flops=100 if method == 'adamw' else 1))\n"
        "        run.log({'val/loss': lr if step else -lr}, step=step)\n"
        "    run.log({'test/loss': lr}, step=step)\n"
    )
    with pytest.warns(UserWarning, match="sgd ended at 2 flops, and adamw was scored at 200"):
        state = tl.run_study(study, tmp_path / "ledger", stage="screen").claim
    assert (state.chosen["adamw"]["lr"], state.searches["adamw"].budget) == (0.001, 200)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "--lr {lr}",
            "--lr {lr} --decay {decay}",
            "the placeholder {decay} has no value for the method adamw",
        ),
        ("--lr {lr}", "--lr 1", "methods.adamw.lr: the command never uses {lr}"),
        ("--seed {seed}", "", "never uses {seed}"),
        ("seeds = [0]", "seeds = [3]", "the seed 3 is in both stages"),
        ('select_by = "val/loss"', 'select_by = "test/loss"', "select_by is the same as claim.metric"),
        ('better = "adamw"', 'better = "adam"', "did you mean 'adamw'"),
        ('metric = "test/loss"', 'metric = "test/score"', "claim.lower is missing"),
        ("[stages.screen]\nseeds = [0]", "", "needs [stages.screen]"),
        ("--note {note}", "--note {note} > log", "never given to a shell"),
        ("--note {note}", "--note {note} --api-key abc123", "seems to hold a secret"),
        ("train.py", "trian.py", "there is no trian.py"),
        ("[0.001, 0.01]", "{ log_uniform = [0, 1], trials = 3 }", "a low end above 0"),
        ('at = "updates"', 'at = "updates"\nbudgt = 3', "budgt"),
    ],
)
def test_a_mistake_in_the_file_is_named_and_registers_nothing(tmp_path, old, new, message):
    with pytest.raises(tl.BadInput, match=re.escape(message)):
        tl.run_study(write_project(tmp_path / "project", {old: new}), tmp_path / "ledger")
    assert not (tmp_path / "ledger").exists()


def test_a_metric_that_the_first_run_never_logs_stops_the_study(tmp_path):
    study = write_project(tmp_path / "project", {'metric = "test/loss"': 'metric = "test_loss"'})
    with pytest.raises(tl.BadInput, match=r"test_loss, which run .* never logged; did you mean 'test/loss'"):
        tl.run_study(study, tmp_path / "ledger")
    assert Ledger(tmp_path / "ledger").table("script_exit").num_rows == 1


def test_draws_cover_their_range_and_the_code_is_fixed(tmp_path, cli):
    study = write_project(tmp_path / "project", {"[0.001, 0.01]": "{ log_uniform = [0.001, 1], trials = 3 }"})
    printed = cli("register", study, tmp_path / "ledger").out
    [(digest, plan)] = registered_script_plans(Ledger(tmp_path / "ledger")).items()
    assert printed.strip() == digest == tl.register_study(study, tmp_path / "ledger")
    for trials in plan.study.trials.values():
        low, middle, high = sorted(each["lr"] for each in trials)
        assert 0.001 <= low <= 0.01 <= middle <= 0.1 <= high <= 1
    assert list(plan.code) == ["train.py"]
