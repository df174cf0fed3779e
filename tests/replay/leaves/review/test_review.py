import getpass
import hashlib
import shutil
import socket
import zipfile
from itertools import product
from pathlib import Path
from statistics import mean

import pytest

import trainledger as tl
from tests.forging import drop_rows, replace_rows, set_value
from tests.queries.leaves.studies.scripts.project import final_test_loss
from tests.replay.leaves.review.authors import failures, rewritten
from trainledger.ledger.store.reader import Ledger
from trainledger.queries.leaves.export.anonymity import Anonymizer


@pytest.fixture
def of(finished):
    ids = {(run.method, run.seed): run.run_id for run in finished[2].claim.runs}
    return lambda method, seed, **others: (
        lambda row: row["run_id"] == ids[method, seed] and others.items() <= row.items()
    )


def test_an_honest_claim_is_supported_by_an_exact_replay(finished, paper, sandbox, cli, tmp_path):
    file, published = paper
    known = "--seal", published.seal, "--plan", finished[2].plan, "--data", finished[0].parent
    outcome = cli("review", file, "--run-code", *known, "-o", tmp_path / "review.html", "--format", "json")
    rows = {row["check"]: row for row in outcome.rows}
    assert (outcome.status, list(rows)[-1], rows["claim"]["status"]) == (0, "claim", "supported")
    assert "bit for bit (exact)" in rows["claim"]["detail"]
    assert [rows[each]["status"] for each in ("file", "registration", "runs", "replay")] == ["pass"] * 4
    assert (
        "10 of the 10 scores" in rows["replay"]["detail"]
        and "40 of their runs' 40 steps" in rows["replay"]["detail"]
    )
    for method in ("adamw", "sgd"):
        expected = mean(final_test_loss(method, 0.01, seed) for seed in range(1, 6))
        assert f"{method} {expected:.4g}" in rows["conclusion"]["detail"]
    page = (tmp_path / "review.html").read_text()
    assert "<svg" in page and "Are all runs there?" in page and "ran and threw away" in page


def test_without_consent_nothing_runs_and_nothing_is_supported(paper, cli, monkeypatch):
    monkeypatch.setattr("trainledger.replay.leaves.recipes.reviewer.RecipeScript", None)
    outcome = cli("review", paper[0])
    assert outcome.status == 3
    assert outcome.out.splitlines()[-1].startswith("inconclusive: The recorded numbers support the claim")
    assert "--run-code" in outcome.out.splitlines()[-1]


def test_a_review_that_runs_out_of_time_says_so(paper, finished):
    found = tl.review(paper[0], run_code=True, data=finished[0].parent, minutes=0.01)
    assert (found.verdict, "more --minutes" in found.sentence) == ("inconclusive", True)


def test_a_dishonest_author_is_told_in_the_row_that_names_the_cause(paper, of):
    def earlier(row):
        return [row | {"time_ns": 1}]

    cheats = [
        ("runs", "is missing from the ledger", [drop_rows("run_start", of("adamw", 1))]),
        (
            "equal_terms",
            "differs from the registered code",
            [set_value("source", "digest", "0" * 64, of("sgd", 4, path="train.py"))],
        ),
        (
            "equal_terms",
            "--steps=9",
            [set_value("launch", "command", lambda row: [*row["command"], "--steps=9"], of("adamw", 3))],
        ),
        (
            "equal_terms",
            "scale.txt",
            [set_value("source", "digest", "1" * 64, of("adamw", 5, path="scale.txt"))],
        ),
        (
            "registration",
            "before the plan was registered",
            [replace_rows("run_start", of("sgd", 2), earlier)],
        ),
        (
            "selection",
            "the best setting is",
            [set_value("choice", "settings", lambda row: row["settings"].replace("0.01", "0.001"))],
        ),
    ]
    for check, words, edits in cheats:
        found = tl.review(rewritten(paper[0], *edits))
        assert found.verdict == "inconclusive" and "not a fair test" in found.sentence
        assert words in failures(found)[check]


def test_a_plan_that_was_rewritten_is_refused_or_is_not_the_public_one(paper):
    other_metric = set_value(
        "plan", "document", lambda row: row["document"].replace("test/loss", "train/loss")
    )
    assert "its document hashes to" in failures(tl.review(rewritten(paper[0], other_metric)))["file"]
    assert "made public" in failures(tl.review(paper[0], plan="0" * 64))["registration"]


def test_understated_work_is_refuted(paper, finished, sandbox):
    forged = rewritten(paper[0], drop_rows("update", lambda row: row["step"] == 1))
    found = tl.review(forged, run_code=True, data=finished[0].parent)
    assert (found.verdict, "The record is false" in found.sentence) == ("refuted", True)
    assert "update" in failures(found)["replay"]


def test_a_claim_with_no_plan_is_marked_and_holds_every_run(tmp_path):
    for method, seed in product(("adamw", "sgd"), range(6)):
        with tl.start_run(tmp_path / "runs", method=method, seed=seed) as run:
            run.log({"test/loss": final_test_loss(method, 0.01, seed)}, step=1)

    def reviewed(**claim):
        assert (
            tl.publish(tmp_path / "runs", tmp_path / "a.zip", metric="test/loss", at="steps", **claim).runs
            == 12
        )
        return tl.review(tmp_path / "a.zip")

    found = reviewed(better="sgd")
    assert found.verdict == "refuted" and found.sentence.startswith("No check found fault with the study")
    assert (found.rows[1].status, "made afterwards" in found.rows[1].detail) == ("notice", True)
    assert "left out 1 run" in failures(reviewed(better="adamw", where="seed != 2"))["runs"]


def repacked(file, target, members):
    shutil.copy(file, target)
    with zipfile.ZipFile(target, "a", zipfile.ZIP_DEFLATED) as packed:
        for name, content in members.items():
            packed.writestr(name, content)
    return target


def test_a_bad_file_is_refused_with_the_cause(paper, tmp_path, cli, monkeypatch):
    file, copy = paper[0], tmp_path / "copy.zip"

    def refusal(path, *options):
        outcome = cli("review", path, "--run-code", "--format", "json", *options)
        assert (outcome.status, [row["status"] for row in outcome.rows]) == (1, ["fail", "refuted"])
        return outcome.rows[0]["detail"]

    copy.write_bytes(file.read_bytes()[:-1000])
    assert "truncated" in refusal(copy)
    assert "0" * 64 in refusal(file, "--seal", "0" * 64)
    for name in ("../outside", "/outside", "streams/../../outside"):
        assert "outside its folder" in refusal(repacked(file, copy, {name: "x"}))
    monkeypatch.setattr("trainledger.ledger.store.archive.ALWAYS_ALLOWED_BYTES", 1)
    monkeypatch.setattr("trainledger.ledger.store.archive.MAX_INFLATION", 2)
    assert "would unpack to" in refusal(repacked(file, copy, {"blobs/zeros": bytes(10**7)}))
    assert "which is a folder or a zip file" in cli("review", file, "-o", file).err
    with zipfile.ZipFile(copy, "w") as supplement:
        supplement.write(file, "paper.zip")
    assert "Unpack it, and give 'paper.zip'" in cli("review", copy).err
    working = Ledger(file).table("export")["source_seal"][0].as_py()
    assert "the ledger that it was published from" in cli("review", file, "--seal", working).err
    copy.write_text("not a zip")
    assert "neither a folder nor a zip file" in cli("review", copy).err


def test_a_reviewers_slip_with_a_hash_accuses_nobody(paper, finished, cli):
    (file, published), plan = paper, finished[2].plan
    for option, given, words in [
        ("--seal", hashlib.sha256(file.read_bytes()).hexdigest(), "the SHA-256 of the zip file"),
        ("--seal", plan, "the hash of the plan"),
        ("--plan", published.seal, "the file's seal"),
        (
            "--seal",
            published.seal[:-1] + ("1" if published.seal[-1] == "0" else "0"),
            "check what you copied",
        ),
        ("--plan", plan[1:], "check what you copied"),
    ]:
        outcome = cli("review", file, option, given)
        assert (outcome.status, outcome.out, words in outcome.err) == (2, "", True)


def test_commands_read_the_file_and_none_changes_it(paper, cli, tmp_path):
    file, published = paper
    assert cli("verify", file, "--seal", published.seal).status == 0
    assert cli("sql", file, "select count(*) as n from runs", "--format", "json").rows == [{"n": 14}]
    run_id = cli("list", file, "--format", "json").rows[0]["run_id"]
    assert cli("checkout", file, run_id, tmp_path / "code").status == 0
    assert "argparse" in (tmp_path / "code/train.py").read_text()
    for command in (
        ["check"],
        ["analyze"],
        ["table"],
        ["tail"],
        ["report", "-o", tmp_path / "a.html"],
    ):
        assert cli(command[0], file, *command[1:]).status == 0
    for command in (["prune", "--keep-last", "0"], ["annotate", run_id, "--note", "x"]):
        assert "can only be read" in cli(command[0], file, *command[1:]).err


def test_the_file_names_no_host_user_or_home(paper):
    ledger = Ledger(paper[0])
    everything = str([ledger.table(tag).to_pylist() for tag in ledger.tags]) + str(
        [each.origin for each in ledger.streams]
    )
    assert "host-1" in everything and paper[1].leaks == []
    for secret in (
        f"'{socket.gethostname()}",
        f"'{Path.home()}'",
        f"{Path.home()}/",
        f"pytest-of-{getpass.getuser()}/",
    ):
        assert secret not in everything


def test_a_name_that_the_code_holds_is_reported_and_not_hidden(finished):
    ledger = Ledger(finished[1])
    hiding, bound = Anonymizer(ledger, []), Anonymizer(ledger, [("train.py", "open('/home/mira/data.txt')")])
    assert hiding.text("--data /home/mira/data.txt") == "--data /home/author/data.txt"
    assert bound.text("/home/mira/data.txt") == "/home/mira/data.txt"
    assert bound.leaks == ["train.py names /home/mira"]
