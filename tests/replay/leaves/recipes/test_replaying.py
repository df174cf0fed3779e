"""A job is replayed from its ledger and its data alone."""

import os
import shutil
import sys

import pytest
from msgspec.structs import replace

from tests.ledger.leaves.recipes.authoring import digest
from tests.replay.leaves.recipes.reviewing import audited, hand_over, job
from trainledger.ledger.events.recipes import Source
from trainledger.ledger.events.runs import Numerics
from trainledger.replay.findings import NotReplayable
from trainledger.replay.leaves.recipes import reviewer
from trainledger.replay.leaves.recipes.inputs import DataIndex
from trainledger.replay.leaves.recipes.setups import Places, setup_of

REVISION = "ab" * 20
LARGE = bytes(range(256)) * 5000


def test_inputs_are_found_under_other_names_and_laid_where_the_author_had_them(author, tmp_path, cli):
    elsewhere = hand_over(tmp_path / "elsewhere", LARGE) / "file0"
    snapshot = f"../hf/hub/models--org--tiny/snapshots/{REVISION}"
    body = """
        from parts.scale import FACTOR
        model = Path(os.environ["HF_HUB_CACHE"], "models--org--tiny")
        weights = model / "snapshots" / (model / "refs/main").read_text() / "weights.bin"
        for step, path in enumerate(["../data/a.bin", Path.home() / "b.bin", sys.argv[1], weights]):
            run.log({"sum": sum(Path(path).read_bytes()) * FACTOR * int(os.environ["TIMES"])}, step=step)
    """
    author.write({"pyproject.toml": "", "src/train.py": job(body), "src/parts/scale.py": "FACTOR = 3"})
    author.write({"data/a.bin": b"\0a", "../b.bin": b"\0b", f"{snapshot}/weights.bin": b"\0w"})
    author.write({"../hf/hub/models--org--tiny/refs/main": REVISION})
    author.run("train.py", elsewhere, folder="src", TIMES="7", HF_HUB_CACHE=author.home / "hf/hub")
    shutil.rmtree(author.home)
    shutil.rmtree(elsewhere.parent)
    data = hand_over(tmp_path / "data", b"\0a", b"\0b", LARGE)

    assert "org/tiny at revision abab" in audited(author, data=[data]).detail
    (tmp_path / "reviewer/huggingface").mkdir()
    hand_over(tmp_path / "reviewer/huggingface/hub", b"\0w")
    outcome = cli("audit", author.ledger, "--run-code", "--data", data)
    assert outcome[:2] == (0, "job: exact\n")
    assert audited(author, data=[data], sandbox=False).verdict == "exact"

    (data / "file2").write_bytes(b"\1" + LARGE[1:])
    finding = audited(author, data=[data], log=tmp_path / "log")
    assert finding.verdict == "not_replayable" and not (tmp_path / "log").exists()
    assert f"{elsewhere} (1,280,000 bytes" in finding.detail and f"{data}/file2 is like it" in finding.detail


def test_no_code_runs_without_consent_and_a_false_value_is_a_mismatch(author, tmp_path, cli, monkeypatch):
    author.write({"train.py": job("print('ran'); run.log({'score': 0.5 if IS_REPLAY else 0.9}, step=0)")})
    author.run("train.py", "--fast")
    status, printed, _ = cli("audit", author.ledger)
    assert status == 3 and "not_replayable" in printed and "--run-code" in printed
    shown = []
    assert audited(author, run_code=shown.append, log=tmp_path / "log").verdict == "not_replayable"
    assert "python train.py --fast" in shown[0]
    with monkeypatch.context() as patch:
        patch.setattr(reviewer, "why_no_sandbox", lambda: "there is none")
        assert "--no-sandbox" in audited(author, log=tmp_path / "log").detail
    assert not (tmp_path / "log").exists()
    assert audited(author, run_code=lambda _: True).verdict == "mismatch"


def test_a_credential_is_empty_and_a_file_with_a_secret_may_be_handed_over_with_another(author, tmp_path):
    settings = "API_TOKEN = '{}'\nRATE = 4\n"
    body = "import settings; run.log({'a': settings.RATE, 'b': len(Path('.env').read_text())}, step=0)"
    author.write({"train.py": job(body), "settings.py": settings.format("hf_" + "aB3" * 12), ".env": "A=1"})
    author.run("train.py")
    assert "settings.py held a secret" in audited(author).detail
    (tmp_path / "data").mkdir()
    (tmp_path / "data/settings.py").write_text(settings.format("hf_" + "xY7" * 12))
    finding = audited(author, data=[tmp_path / "data"])
    assert finding.verdict == "inconclusive" and "empty files for the credentials .env" in finding.detail


def test_a_ledgers_own_files_are_never_found_as_inputs(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/ledger.json").touch()
    blob = hand_over(tmp_path / "runs/blobs", b"later state") / "file0"
    (tmp_path / "link").symlink_to(blob)
    (tmp_path / "folder").symlink_to(blob.parent)
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    source = Source(path="x", holds="data", digest=digest("later state"), size_bytes=11)
    assert DataIndex([tmp_path, blob, blob.parent]).find(source) is None
    (tmp_path / "runs/beside").write_text("later state")
    assert DataIndex([tmp_path]).find(source) == tmp_path / "runs/beside"


def test_a_recipe_cannot_cover_the_sandboxs_own_files_and_sets_the_jobs_threads(author):
    author.write({"train.py": job("")})
    author.run("train.py")
    (recipe,) = author.recipes()
    places = Places([recipe])
    for location in ("/usr", "/lib/x.so", "/etc/ld.so.preload", "/.trainledger/ledger/x", sys.executable):
        with pytest.raises(NotReplayable, match="the sandbox's system folders"):
            places.of(location)
    for root, expected in (
        ("/usr/src/app", "/usr/src/app"),
        ("/usr/lib/app", "/project"),
        ("/proc", "/project"),
    ):
        moved = type(recipe)(**vars(recipe) | {"launch": replace(recipe.launch, root=root)})
        assert str(Places([moved]).root) == expected
    numerics = Numerics(
        "native", "cpu", None, '{"threads":3,"MKL_CBWR":"AVX2","cpu_capability":"AVX512"}', "{}"
    )
    variables = setup_of(author.ledger, recipe, places, numerics, [DataIndex([])], False).variables
    assert (variables["OMP_NUM_THREADS"], variables["MKL_CBWR"]) == ("3", "AVX2")
    assert "ATEN_CPU_CAPABILITY" not in variables
