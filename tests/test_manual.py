"""The manual's examples work, in the order in which each page gives them, and its links lead somewhere."""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import trainledger as tl
from tests import building, studies
from trainledger.learners.study.file import BUNDLED, read_study
from trainledger.learners.study.planning import prepare
from trainledger.replay.leaves.recipes.sandbox import why_no_sandbox

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
NOT_RUN = {"console", "text", "json"}
# tests/queries/leaves/studies/test_questions.py runs these pages' queries, and needs rows from each.
SQL_RUN_ELSEWHERE = {"sql.md"}
MAKING_THEIR_OWN_LEDGER = {"README.md", "studies.md", "importing.md", "tracking.md"}

SMALL = studies.tables(seeds=range(5), scoring={"probes": 2}, training={"batch": 64})


def small_transport():
    study = tomllib.loads(BUNDLED["transport"].read_text(encoding="utf-8"))
    study["families"]["board"] |= {"train_examples": 256, "cases": 1}
    study["training"]["epochs"] = 1
    study["scoring"]["probes"] = 1
    study["stages"]["fit"]["seeds"] = [0]
    return study


# A process for each command would load torch or DuckDB each time. So bash passes a call's words to the test,
# and waits for its exit status.
PRELUDE = """
set -euo pipefail
ask() {
    printf '%s\\0' "$@" > "$EXCHANGE/words"
    echo >&"$REQUESTS"
    local status
    read -r status <&"$REPLIES"
    return "$status"
}
trainledger() {
    if [[ $1 == ingest ]]; then cat; fi > "$EXCHANGE/in"
    local status=0
    ask trainledger "$@" || status=$?
    cat "$EXCHANGE/out"
    cat "$EXCHANGE/err" >&2
    return "$status"
}
"""


def text_of(page):
    return page.read_text(encoding="utf-8")


def examples(page):
    """The guide to reviewing goes on from the one to making a claim, and so is run with it."""
    if page.name == "review.md":
        return []
    text = text_of(page) + (text_of(page.with_name("review.md")) if page.name == "claim.md" else "")
    skipped = NOT_RUN | ({"sql"} if page.name in SQL_RUN_ELSEWHERE else set())
    return [(language, code) for language, code in BLOCK.findall(text) if language not in skipped]


@pytest.fixture(scope="module")
def small_ledger(tmp_path_factory):
    return studies.run(tmp_path_factory.mktemp("manual"), SMALL)


@pytest.fixture
def desk(page, small_ledger, tmp_path, monkeypatch):
    """The working folder, with the files that the page takes its reader to have."""
    for name in BUNDLED:
        (tmp_path / name).mkdir()
        study = small_transport() if name == "transport" else SMALL
        monkeypatch.setitem(BUNDLED, name, studies.write_study(tmp_path / name, study))
    folder = tmp_path / "desk"
    folder.mkdir()
    if page.name not in MAKING_THEIR_OWN_LEDGER and page.parent.name != "guides":
        shutil.copytree(small_ledger, folder / "runs")
    for script in ("convnet.py", "anchored.py", "train.py"):
        shutil.copy(ROOT / "docs" / script, folder)
    (folder / "wall.csv").write_text("time,watts\n2026-03-01T09:00:00Z,210\n2026-03-01T09:00:01Z,230\n")
    if "lightning_logs" in text_of(page):
        from tensorboard.summary import Writer

        writer = Writer(str(folder / "lightning_logs/version_0"))
        writer.add_scalar("loss", 0.5, step=0)
        writer.close()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    yield folder
    sys.modules.pop("convnet", None)
    sys.modules.pop("anchored", None)


def saved(code, desk):
    """A block that starts with a file's name, such as `# train.py`, is only saved, for the commands after it."""
    named = re.match(r"# (\S+\.(toml|py))\n", code)
    return named and (desk / named[1]).write_text(code, encoding="utf-8")


def use_toml(code, desk):
    """A fragment is laid over a study."""
    if not saved(code, desk):
        prepare(read_study(studies.write_study(desk, SMALL | tomllib.loads(code))), desk)


def run_bash(script, exchange, answer):
    """Runs the script, calling `answer(words)` for each `ask` in it. Returns its exit status."""
    (requests_in, requests_out), (replies_in, replies_out) = os.pipe(), os.pipe()
    names = {"EXCHANGE": str(exchange), "REQUESTS": str(requests_out), "REPLIES": str(replies_in)}
    with (
        (exchange / "log").open("w") as log,
        subprocess.Popen(
            ["bash", "-c", PRELUDE + script],
            env=os.environ | names,
            pass_fds=(requests_out, replies_in),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        ) as bash,
        os.fdopen(requests_in) as requests,
        os.fdopen(replies_out, "w", buffering=1) as replies,
    ):
        os.close(requests_out)
        os.close(replies_in)
        for _ in requests:
            print(answer(text_of(exchange / "words").split("\0")[:-1]), file=replies)
    return bash.returncode


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_a_pages_examples_work(page, desk, cli, tmp_path, monkeypatch):
    if "ssh-keygen -q" in text_of(page) and not shutil.which("ssh-keygen"):
        pytest.skip("this page needs OpenSSH")
    if page.name == "claim.md":
        monkeypatch.delenv("TRAINLEDGER_NO_CODE")
    blocks = examples(page)
    no_sandbox = any("--run-code" in code for _, code in blocks) and why_no_sandbox()
    if no_sandbox:
        blocks = [(language, code) for language, code in blocks if "--run-code" not in code]
    namespace = {"__name__": __name__}
    uses = {
        "python": lambda code: saved(code, desk) or exec(compile(code, page.name, "exec"), namespace),
        "toml": lambda code: use_toml(code, desk),
        "csv": (desk / "results.csv").write_text,
        "sql": lambda code: building.rows("runs", code),
    }

    def answer(words):
        if words[0] != "trainledger":
            uses[words[0]](words[1])
            return 0
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((tmp_path / "in").read_bytes())))
        outcome = cli(*words[1:])
        (tmp_path / "out").write_text(outcome.out, encoding="utf-8")
        (tmp_path / "err").write_text(
            f"{outcome.err}[{shlex.join(words)}: {outcome.status}]\n", encoding="utf-8"
        )
        return outcome.status

    script = "".join(
        code if language == "sh" else f"ask {shlex.join([language, code])}\n" for language, code in blocks
    )
    assert run_bash(script, tmp_path, answer) == 0, text_of(tmp_path / "log")[-3000:]
    if no_sandbox:
        pytest.skip(f"the examples with --run-code were left out, since {no_sandbox}")


def test_the_readmes_study_can_be_registered(tmp_path, cli):
    """Running it would start sixteen processes that each import torch."""
    for _, code in examples(PAGES[0]):
        saved(code, tmp_path)
    assert cli("register", tmp_path / "study.toml", tmp_path / "runs").status == 0


def prose(page):
    return BLOCK.sub("", text_of(page))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_relative_links_resolve():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken


def test_no_page_has_the_markers_of_a_merge():
    assert not [page.name for page in PAGES if re.search(r"^(<{7}|>{7}) ", text_of(page), re.MULTILINE)]


def test_the_source_files_that_the_manual_names_exist():
    manual = "".join(map(text_of, PAGES))
    named = re.findall(r"`(?:python )?((?:ledger|learners|replay|queries|tools|tests)/[a-z_/.]*)[` ]", manual)
    assert named and not [path for path in named if not (ROOT / path).exists()]


def test_every_page_and_public_name_is_listed():
    assert not [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in text_of(PAGES[0])]
    assert not [name for name in dir(tl) if f"`{name}`" not in text_of(ROOT / "docs/python.md")]
