"""What a replayed script can reach and take. Each stand-in aims only at files and listeners that its test made."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import trainledger as tl
from tests.replay.leaves.recipes.reviewing import audited, job
from trainledger.ledger.store.reader import Ledger
from trainledger.replay.leaves.recipes.limits import OUT_OF_TIME, Limits
from trainledger.replay.leaves.recipes.reviewer import Reviewer
from trainledger.replay.leaves.recipes.sandbox import PACKAGE
from trainledger.replay.leaves.recipes.script import RecipeScript
from trainledger.replay.leaves.recipes.setups import Places, setup_of
from trainledger.replay.records.catalogue import Catalogue
from trainledger.replay.records.history import History, Span


def only_in_a_replay(author, *lines):
    body = "\n".join(["if IS_REPLAY:", *(f"    {line}" for line in lines), "run.log({'loss': 1}, step=0)"])
    author.write({"train.py": job(body)})
    author.run("train.py")


def test_a_script_reaches_none_of_the_reviewers_files_variables_or_listeners(author, tmp_path, monkeypatch):
    (diary := tmp_path / "reviewer/diary").write_text("private")
    monkeypatch.setenv("REVIEWERS_OWN", "a private sentence")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        attempts = {
            "home": f"open({str(diary)!r})",
            "checkout": f"open({str(PACKAGE.parents[1] / 'pyproject.toml')!r})",
            "read ledger": f"open({str(author.ledger / 'ledger.json')!r})",
            "write ledger": f"open({str(author.ledger / '.stray')!r}, 'w')",
            "listener": f"socket.create_connection({listener.getsockname()}, 5)",
            "audit": f"os.kill({psutil.Process().pid}, 0)",
            "variable": "os.environ['REVIEWERS_OWN']",
            "own loopback": "socket.create_connection((own := socket.create_server(('localhost', 0))).getsockname())",
        }
        only_in_a_replay(
            author,
            "import contextlib, socket",
            f"for name, code in {attempts!r}.items():",
            "    with contextlib.suppress(OSError, KeyError): eval(code); print(name)",
            "for each in (sys.executable, tl.__file__, '/usr/lib', '/proc/sys', '/dev'):",
            "    os.statvfs(each).f_flag & os.ST_RDONLY or print('writable')",
        )
        assert audited(author, data=[tmp_path], log=tmp_path / "log").verdict == "exact"
        assert (tmp_path / "log").read_text() == "own loopback\n"
        assert not (author.ledger / ".stray").exists()
        audited(author, sandbox=False, log=tmp_path / "control")
    assert set((tmp_path / "control").read_text().splitlines()) >= attempts.keys() - {"variable"}


def test_a_span_is_shown_only_the_state_that_it_begins_from(author, tmp_path):
    import torch

    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with tl.start_run(tmp_path / "kept", run_id="kept") as run:
        for batch in tl.watch(run, model, optimizer, keep_every=2).batches([torch.ones(1, 2)] * 6):
            model(batch).sum().backward()
            optimizer.step()
    history = History(Catalogue(Ledger(tmp_path / "kept")), "kept")
    listing = (
        "print(json.dumps([str(each) for each in Path('/.trainledger/state').rglob('*') if each.is_file()]))"
    )
    only_in_a_replay(author, "import json", listing)
    (recipe,) = author.recipes()
    setup = setup_of(author.ledger, recipe, Places([recipe]), None, [], False)
    with RecipeScript([setup], history, Limits(), log=tmp_path / "log") as script:
        script.run(Span(2, 4), history)
    seen = {Path(each).name for each in json.loads((tmp_path / "log").read_text().splitlines()[0])}
    own, later = ({row["digest"] for row in history.kept_files(0, step).values()} for step in (2, 4))
    assert seen == own and later - own


@pytest.mark.parametrize(
    ("statement", "limits", "reason"),
    [
        ("pass", Limits(seconds=1), "limit of 1 seconds, which --max-seconds raises"),
        ("held = b'x' * (300 << 20)", Limits(60, memory_gib=0.25), "0.25 GiB of memory"),
        (
            "[Path(f'/dev/shm/{n}').write_bytes(bytes(1 << 20)) for n in range(20)]",
            Limits(60, disk_gib=0.01),
            "of disk",
        ),
        (
            "[(file := tempfile.TemporaryFile(), file.write(bytes(1 << 20))) for n in range(20)], time.sleep(60)",
            Limits(60, disk_gib=0.01),
            "of disk",
        ),
        ("[subprocess.Popen(['sleep', '60']) for n in range(60)]", Limits(60, processes=50), "50 processes"),
        ("os.symlink('/', '/.trainledger/ledger/seals'); sys.exit()", Limits(), "a link or a special file"),
        ("os.mkfifo('/.trainledger/ledger/streams/pipe'); sys.exit()", Limits(), "a link or a special file"),
    ],
)
def test_a_script_that_takes_too_much_or_leaves_a_trap_is_not_replayable(author, statement, limits, reason):
    only_in_a_replay(author, "import subprocess, tempfile, time", statement, "time.sleep(60)")
    finding = audited(author, limits=limits)
    assert finding.verdict == "not_replayable" and reason in finding.detail


def test_a_replay_is_stopped_at_the_reviewers_deadline(author):
    only_in_a_replay(author, "import time; time.sleep(60)")
    reviewer = Reviewer(True)
    audit = reviewer.job_audit(Catalogue(Ledger(author.ledger)), "job")
    reviewer.deadline_s = time.monotonic() + 0.3
    assert OUT_OF_TIME in audit.replay(audit.stages[0], Span(None, None)).finding.detail


def test_a_script_does_not_outlive_an_audit_that_is_killed(author, tmp_path, monkeypatch):
    only_in_a_replay(author, "import subprocess", "subprocess.run(['sleep', '61'], start_new_session=True)")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    audit = psutil.Popen(
        [sys.executable, "-m", "trainledger", "audit", author.ledger, "--run-code"], stderr=subprocess.DEVNULL
    )
    while "sleep" not in map(name_of, started := audit.children(recursive=True)):
        assert audit.poll() is None
        time.sleep(0.05)
    audit.kill()
    audit.wait()
    until_s = time.monotonic() + 10
    while any(map(name_of, started)):
        assert time.monotonic() < until_s
        time.sleep(0.05)
    assert not list(tmp_path.glob("trainledger-*/"))


def name_of(process):
    """None if it has ended."""
    try:
        return process.name() if process.status() != psutil.STATUS_ZOMBIE else None
    except psutil.NoSuchProcess:
        return None
