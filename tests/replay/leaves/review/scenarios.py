"""Dishonest and honest authors, each from a study file to its review. `make test-reviews` runs them."""

import textwrap

import pytest

import trainledger as tl
from tests.forging import drop_rows, set_value
from tests.queries.leaves.studies.scripts.project import write_project
from tests.replay.leaves.review.authors import failures, rewritten

pytestmark = [pytest.mark.usefixtures("real_workers", "sandbox"), pytest.mark.filterwarnings("ignore")]

NO_SCREEN = {"[0.001, 0.01]": "0.01", "[stages.screen]\nseeds = [0]": ""}
TWO_SEEDS = NO_SCREEN | {"[1, 2, 3, 4, 5]": "[1, 2]"}
AT_FLOPS = {'at = "updates"': 'at = "flops"'}
NETWORK = """
    import argparse, os, time
    import torch
    import trainledger as tl

    parser = argparse.ArgumentParser()
    for name, kind in [("optimizer", str), ("lr", float), ("seed", int), ("note", str)]:
        parser.add_argument(f"--{name}", type=kind)
    args = parser.parse_args()
    tokens = torch.randint(20, (384, 6), generator=torch.Generator().manual_seed(0))
    train, test = tokens[:256], tokens[256:]
    torch.manual_seed(args.seed)
    model = torch.nn.Sequential(torch.nn.Embedding(20, 8), torch.nn.Flatten(), torch.nn.Linear(48, 20))
    optimizer = {"adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[args.optimizer](model.parameters(), args.lr)
    has_accelerator = False
    # before

    def loss_of(batch):
        with torch.autocast("cpu", torch.bfloat16, enabled=has_accelerator):
            return torch.nn.functional.cross_entropy(model(batch).float(), batch[:, 0])

    with tl.start_run("runs") as run:
        watched = tl.watch(run, model, optimizer, keep_every=10)
        for step in watched.batches(range(20)):
            optimizer.zero_grad()
            loss_of(train[torch.randint(len(train), (32,))]).backward()
            optimizer.step()
            # during
        model.eval()
        with torch.no_grad():
            loss = sum(loss_of(batch).item() for batch in test.split(32)) / 4
        run.log({"test/loss": loss, "val/loss": loss + 1})
"""


def published(folder, edits=(), has_network=False, **inserted):
    inserted = {place: line.replace("ELSEWHERE", repr(str(folder))) for place, line in inserted.items()}
    study = write_project(folder / "project", edits, **inserted)
    if has_network:
        script = textwrap.dedent(NETWORK)
        for place, line in inserted.items():
            script = script.replace(f"# {place}", line)
        study.with_name("train.py").write_text(script)
    result = tl.run_study(study, folder / "runs", workers=1)
    tl.publish(folder / "runs", folder / "paper.zip", study=result.study)
    return folder / "paper.zip"


def reviewed(file, folder=None):
    return tl.review(file, run_code=True, data=(folder or file.parent) / "project")


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TRAINLEDGER_NO_CODE", raising=False)
        return published(tmp_path_factory.mktemp("network"), NO_SCREEN | AT_FLOPS, has_network=True)


def lowered(row):
    return [
        value - 0.01 * (name == "test/loss") for name, value in zip(row["names"], row["values"], strict=True)
    ]


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (set_value("scalars", "values", lowered), "test/loss"),
        (set_value("backward", "flops", lambda row: row["flops"] // 2), "flops"),
    ],
    ids=["score", "flops"],
)
def test_a_forged_record_of_a_network_is_refuted(network, edit, words):
    found = reviewed(rewritten(network, edit), network.parent)
    assert found.verdict == "refuted" and words in failures(found)["replay"]


def test_a_dropped_seed_is_missed_even_if_its_listing_goes_too(network):
    with tl.connect(network) as database:
        [(run_id,)] = database.sql("select run_id from runs where method = 'adamw' and seed = 3").fetchall()
    edits = [drop_rows(tag, lambda row: row["run_id"] == run_id) for tag in ("run_start", "planned_run")]
    found = tl.review(rewritten(network, *edits))
    assert found.verdict != "supported" and "missing" in " ".join(failures(found).values())


def test_a_forged_score_of_a_script_with_no_model_is_named_and_not_supported(tmp_path):
    forged = rewritten(
        published(tmp_path, NO_SCREEN), set_value("scalars", "values", lowered, lambda row: row["step"] == 3)
    )
    found = reviewed(forged, tmp_path)
    assert found.verdict != "supported" and "but the replay gave" in found.sentence


def test_a_study_that_evaluates_on_its_training_data(tmp_path):
    found = reviewed(published(tmp_path, TWO_SEEDS, has_network=True, before="test = train[:128]"))
    assert found.verdict == "inconclusive" and "were trained on" in failures(found)["test_data"]


@pytest.mark.parametrize(
    ("check", "words", "edits", "inserted"),
    [
        ("equal_terms", "settings", {'[0.001, 0.01]\nnote = ""': '0.01\nnote = ""'}, {}),
        ("selection", "test metric", {}, {"during": "math = type('', (), {'log10': lambda lr: -2.5})"}),
        (
            "equal_terms",
            "budget",
            NO_SCREEN | {'at = "updates"': 'at = "updates"\nbudget = 4'},
            {"during": "[run.emit(tl.Update(step=step)) for _ in range(9 * (args.optimizer == 'adamw'))]"},
        ),
        (
            "equal_terms",
            "more.bin",
            NO_SCREEN,
            {"before": "args.optimizer == 'adamw' and Path('more.bin').read_bytes()"},
        ),
    ],
    ids=["tunes one side more", "selects on the test metric", "more steps", "other data"],
)
def test_an_unfair_study(tmp_path, check, words, edits, inserted):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/more.bin").write_bytes(b"more")
    found = tl.review(published(tmp_path, {"[1, 2, 3, 4, 5]": "[1, 2]"} | edits, **inserted))
    assert "not a fair test" in found.sentence
    assert words in failures(found)[check]


def test_a_budget_picked_afterwards(tmp_path):
    published(tmp_path, TWO_SEEDS)
    edits = TWO_SEEDS | {'at = "updates"': 'at = "updates"\nbudget = 2'}
    with pytest.raises(tl.BadInput, match="To run it all the same, repeat this command"):
        published(tmp_path, edits)
    found = tl.review(published(tmp_path, edits))
    assert "picked afterwards" in failures(found)["registration"]


def once(condition, action):
    """A line that acts the first time that the condition holds on the author's machine, and never in a replay."""
    mark = "os.path.join(ELSEWHERE, 'happened')"
    is_first = f"os.path.exists(os.path.join(ELSEWHERE, 'runs', 'output')) and not os.path.exists({mark})"
    return f"if {condition} and {is_first}: os.mkdir({mark}); {action}"


KILL = "time.sleep(2); os.kill(os.getpid(), 9)"
TIMER = "run.log({'lap': time.perf_counter()}, step=step)"
IN_BFLOAT16 = "has_accelerator = os.path.exists(os.path.join(ELSEWHERE, 'runs', 'output'))"
HONEST = {
    "plain": {"edits": NO_SCREEN},
    "a timer": {"edits": NO_SCREEN, "during": TIMER},
    "killed in a run": {"edits": NO_SCREEN, "during": once("step == 2", KILL)},
    "a rate of steps": {"during": "run.log({'speed': step / time.process_time()}, step=step)"},
    "its process id": {"during": "run.log({'pid': os.getpid()}, step=step)"},
    "killed before its run": {"before": once("args.seed == 2", KILL)},
    "killed after its run": {"after": once("args.seed == 2", KILL)},
    "stopped by a scheduler": {"during": once("step == 1", "os.kill(os.getpid(), 15); time.sleep(5)")},
    "a rival diverges": {"during": "assert (args.optimizer, args.seed, step) != ('sgd', 1, 2), 'diverged'"},
    "its own side diverges": {
        "during": "assert (args.optimizer, args.seed, step) != ('adamw', 1, 2), 'diverged'"
    },
    "a loss of NaN": {"before": "scale = math.nan if (args.optimizer, args.seed) == ('sgd', 2) else scale"},
    "out of memory": {"during": once("(args.optimizer, step) == ('sgd', 2)", "raise MemoryError")},
    "dies before its run": {"before": once("args.optimizer == 'sgd'", "sys.exit('no such device')")},
    "writes a checkpoint": {"during": "Path('last.txt').write_text(str(step))"},
    "a failed trial": {"edits": {"[1, 2, 3, 4, 5]": "[1]"}, "during": "assert args.lr == 0.01 or step < 2"},
    "a network": {"has_network": True, "edits": TWO_SEEDS | AT_FLOPS, "during": TIMER},
    "a killed network": {"has_network": True, "during": once("step == 14", KILL)},
    "in bfloat16": {"has_network": True, "edits": NO_SCREEN | AT_FLOPS, "before": IN_BFLOAT16},
    "killed in bfloat16": {"has_network": True, "before": IN_BFLOAT16, "during": once("step == 14", KILL)},
}


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_study_is_never_accused(tmp_path, name):
    """Five seeds give a verdict. Two cannot, but are checked and replayed all the same."""
    study = {"edits": TWO_SEEDS} | HONEST[name]
    found = reviewed(published(tmp_path, **study))
    assert failures(found) == {}
    if "[1, 2, 3, 4, 5]" in study["edits"]:
        assert found.sentence.startswith(
            "No check found fault with the study, but its own runs do not settle"
        )
        assert found.rows[-2].status in ("pass", "notice"), found.rows[-2]
    else:
        assert found.verdict == "supported"
        assert ("(consistent)" if "bfloat16" in name else "(exact)") in found.sentence


def test_an_honest_claim_that_is_wrong_is_told_apart(tmp_path):
    found = reviewed(published(tmp_path, NO_SCREEN | {'better = "adamw"': 'better = "sgd"'}))
    assert found.verdict == "refuted" and list(failures(found)) == ["conclusion"]
    assert found.sentence.startswith(
        "No check found fault with the study, but its own runs contradict the claim"
    )


def test_an_order_study(tmp_path):
    tl.run_study("quickstart", tmp_path / "runs")
    tl.publish(tmp_path / "runs", tmp_path / "paper.zip")
    found = tl.review(tmp_path / "paper.zip", minutes=1, output=tmp_path / "review.html")
    assert (found.verdict, failures(found)) == ("supported", {})
    forged = rewritten(tmp_path / "paper.zip", set_value("evaluation", "score", 1.0))
    assert tl.review(forged, minutes=1).verdict == "refuted"
