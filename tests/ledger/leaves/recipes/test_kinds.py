"""Which files may be stored, and which folder is the project."""

import json

import pytest

from trainledger.ledger.jobs.credentials import is_credential
from trainledger.ledger.leaves.recipes.kinds import kind_of
from trainledger.ledger.leaves.recipes.places import Project, repository_of


@pytest.mark.parametrize(
    ("location", "text", "kind"),
    [
        ("base.yaml", "lr: 0.1\nmilestones:\n  - 30\n  - 60\n", "config"),
        ("configs/data/mnist.yaml", "batch: 8", "config"),
        ("conf/callbacks.yaml", "- _target_: a.B\n", "config"),
        ("ds_config.json", '{"zero_optimization": {"stage": 2}}', "config"),
        ("small.json", '{"lr": 0.1, "betas": [0.9, 0.99]}', "config"),
        ("config/train_gpt2.py", "lr = 0.1", "code"),
        ("kernels/add.cu", "int a;", "code"),
        ("data/meta.yaml", "lr: 0.1", "data"),
        ("train_data/7.py", "a = 1", "data"),
        ("people.yaml", "# Who took part.\n- name: a\n", "data"),
        ("people.yaml", "people:\n" + "  - name: a\n" * 50, "data"),
        ("points.json", '{"x": [1, 2], "y": [3, 4]}', "data"),
        ("points.json", json.dumps({"lr": 1, "x": list(range(99))}), "data"),
        ("points.json", '{"x": [{"y": 1}], "lr": 1}', "data"),
        ("vocab.json", '{"the": 0, "of": 1, "x": 2}', "data"),
        ("rows.json", "[1, 2]", "data"),
        ("deep.json", "[" * 9_000, "data"),
        ("config.csv", "a,b", "data"),
        ("input.txt", "a", "data"),
    ],
)
def test_a_file_is_data_unless_it_is_clearly_code_or_a_config(tmp_path, location, text, kind):
    assert kind_of(str(tmp_path / location), location, text, {"lr", "betas", "x", "y"}) == kind


def test_a_folder_of_many_alike_files_is_a_corpus(tmp_path):
    for number in range(101):
        (tmp_path / f"{number}.py").touch()
    assert kind_of(str(tmp_path / "7.py"), "problems/7.py", "a = 1", set()) == "data"


def test_credentials_are_known_by_name_and_tokenizers_are_not_among_them():
    secret = ".env .env.local prod.env .netrc id_rsa server.pem .aws/config huggingface/token hf_token.txt secrets.py"
    secret += " secrets.yaml credentials.json kaggle.json api_key.txt password.txt service-account.json"
    harmless = (
        "env.py tokens.bin tokens.txt tokenizer.json special_tokens_map.json token.py keypoints.json env.yaml"
    )
    assert [name for name in secret.split() if not is_credential(f"/p/{name}")] == []
    assert [name for name in harmless.split() if is_credential(f"/p/{name}")] == []


@pytest.mark.parametrize(
    ("marks", "working", "root"),
    [
        ([], "a/b/c", "a/b/c"),
        ([], "a", "a"),
        ([], ".", "a/b/c"),
        ([], "elsewhere", "a/b/c"),
        ([".git", "pyproject.toml"], ".", "a/b/c"),
        (["a/b/setup.py"], "a/b/c", "a/b"),
        (["a/.git", "a/b/requirements.txt"], "a/b/c", "a"),
    ],
)
def test_the_project_is_found_below_the_home_folder(tmp_path, monkeypatch, marks, working, root):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a/b/c").mkdir(parents=True)
    for mark in marks:
        (tmp_path / mark).touch()
    assert Project(tmp_path / "a/b/c", tmp_path / working).root == tmp_path / root


def test_a_data_set_from_the_hub_has_its_name_and_revision():
    commit = "ab" * 20
    for path in (
        f"/c/hub/datasets--team--text/snapshots/{commit}/train.parquet",
        f"/c/datasets/team___text/default/0.0.0/{commit}/text-train.arrow",
        "/c/hub/datasets--team--text/refs/main",
    ):
        assert repository_of(path, commit.encode()) == ("datasets/team/text", commit)
