"""A recipe is a stranger's, and is refused before any of it is used."""

import pytest
from msgspec.structs import replace

import trainledger as tl
from trainledger.ledger.events.recipes import ExistingFolder, Launch, Package, Source, Variable
from trainledger.ledger.store.large_blobs import store_blob

LAUNCH = Launch(command=("python", "train.py"), folder=".", python="3.11.7")
DIGEST = "ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb"  # That of b"a".
FILE = Source(path="train.py", holds="code", digest=DIGEST, size_bytes=1, stored=True)


def ledger_with(folder, *events):
    with tl.start_run(folder / "runs", run_id="job", record_code=False) as run:
        store_blob(folder / "runs", [b"a"])
        for event in events:
            run.recording.emit(event)
    return folder / "runs"


def test_a_sound_recipe_is_checked_out(tmp_path):
    done = tl.checkout(
        ledger_with(tmp_path, LAUNCH, FILE, Package("torch", "2.13.0+cpu")), "job", tmp_path / "out"
    )
    assert (tmp_path / "out/train.py").read_text() == "a"
    assert (done.command, done.packages) == ("python train.py", {"torch": "2.13.0+cpu"})


@pytest.mark.parametrize(
    "event",
    [
        *(
            replace(FILE, path=path)
            for path in ("../up.py", "a/../../up.py", "/up.py", "~/up.py", "", "a\n.py")
        ),
        replace(FILE, path=".git/config"),
        replace(FILE, path="train.py/inner.py"),
        replace(FILE, path="a.py", digest="../ledger.json"),
        replace(FILE, path="a.py", size_bytes=1 << 30),
        replace(FILE, path="a", stored=False, repository="../up"),
        replace(FILE, path="a", stored=False, revision="../up"),
        Package("--index-url", "1"),
        Package("torch", "1\nother==2"),
        Package("torch @ file:///wheel", "1"),
        Variable("PYTHONPATH", "/elsewhere"),
        Variable("A B", "1"),
        Variable("LD_PRELOAD", "/tmp/a.so"),
        Variable("DATA", "/tmp/$(id)"),
        ExistingFolder("../outside"),
        replace(LAUNCH, command=("sh", "-c", "true")),
        replace(LAUNCH, folder="../up"),
        replace(LAUNCH, module_path=("/up",)),
        replace(LAUNCH, python="../python"),
        replace(LAUNCH, root="relative"),
        replace(LAUNCH, processes=0),
        replace(LAUNCH, launcher_settings=("LD_PRELOAD=a.so",)),
    ],
)
def test_an_unsound_recipe_is_refused_and_nothing_is_written(tmp_path, event):
    ledger = ledger_with(tmp_path, *([] if isinstance(event, Launch) else [LAUNCH]), FILE, event)
    with pytest.raises(tl.CorruptLedger, match="the recipe of run 'job', attempt 1"):
        tl.checkout(ledger, "job", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]


def test_a_changed_or_absent_file_is_not_checked_out(tmp_path):
    ledger = ledger_with(tmp_path, LAUNCH, FILE)
    (ledger / "blobs" / DIGEST).write_text("b")
    with pytest.raises(tl.CorruptLedger, match="hashes to"):
        tl.checkout(ledger, "job", tmp_path / "out")
    (ledger / "blobs" / DIGEST).unlink()
    with pytest.raises(tl.BadInput, match=r"train\.py of run job was left out"):
        tl.checkout(ledger, "job", tmp_path / "out")
    assert tl.verify(ledger).absent == ("the code of run job",)
    assert not (tmp_path / "out").exists()
