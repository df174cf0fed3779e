import csv
import io
import json
import re
import subprocess
import sys
import tomllib
from importlib import import_module
from pkgutil import iter_modules

import click
import pytest

import trainledger as tl
import trainledger.cli
from trainledger.cli import app
from trainledger.ledger.store.folder import create_ledger


@pytest.fixture
def empty(tmp_path):
    create_ledger(tmp_path / "ledger")
    return tmp_path / "ledger"


def every_command():
    """Return a group with the commands that the modules define, whether or not the front page lists them."""
    modules = [
        import_module(each.name) for each in iter_modules(trainledger.cli.__path__, "trainledger.cli.")
    ]
    found = {each for module in modules for each in vars(module).values() if isinstance(each, click.Command)}
    nested = {each for group in found - {app} for each in getattr(group, "commands", {}).values()}
    return click.Group(commands=list(found - nested - {app}))


def commands(group, path=()):
    for name, command in group.commands.items():
        yield from (
            commands(command, (*path, name)) if hasattr(command, "commands") else [((*path, name), command)]
        )


def test_every_command_has_an_example_and_is_in_the_manual(pytestconfig):
    manual = "".join(
        page.read_text()
        for page in [*pytestconfig.rootpath.glob("docs/**/*.md"), pytestconfig.rootpath / "README.md"]
    )
    for path, command in commands(every_command()):
        assert "Example:" in command.help and f"trainledger {' '.join(path)}" in command.help
        assert f"trainledger {' '.join(path)}" in manual


def test_help_and_import_load_neither_torch_nor_duckdb():
    script = (
        "import sys, trainledger, trainledger.cli\n"
        "trainledger.cli.app(['--help'], standalone_mode=False)\n"
        "assert not {'torch', 'duckdb'} & set(sys.modules)\n"
        "trainledger.connect\n"
        "assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "audit" in done.stdout


@pytest.mark.leaf
def test_every_public_name_exists():
    assert all(getattr(tl, name) for name in tl.__all__)


@pytest.mark.leaf
def test_a_study_runs_and_audits_in_real_processes_beside_a_users_replay_py(tmp_path):
    from tests import studies

    (tmp_path / "replay.py").write_text("raise SystemExit('the wrong replay was imported')")
    studies.write_study(tmp_path, studies.tables(["sequential", "joint"]))

    def trainledger(*arguments):
        command = [sys.executable, "-m", "trainledger", *arguments, "--format", "json"]
        return json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout)

    joint, sequential = trainledger("run", "study.toml", "ledger", "--workers", "2")
    assert joint["order_range"] == 0 < sequential["order_range"]
    assert [row["verdict"] for row in trainledger("audit", "ledger", "--workers", "1")] == ["exact"] * 12


@pytest.mark.leaf
def test_a_script_runs_a_study_and_still_imports_its_own_replay_py(tmp_path):
    from tests import studies

    for name in ("replay", "ledger", "learners", "queries"):
        (tmp_path / f"{name}.py").write_text("OWN = True")
    studies.write_study(tmp_path, studies.tables(orders=studies.ORDERS[:1], seeds=[0]))
    (tmp_path / "script.py").write_text(
        "import replay, ledger, learners, queries, trainledger as tl\n"
        "print(tl.run_study('study.toml', 'runs', workers=1).completed, replay.OWN)"
    )
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "1 True\n", done.stderr


@pytest.mark.leaf
def test_bad_sql_and_a_folder_that_is_no_ledger(cli, empty, tmp_path):
    for arguments, message in [
        (("sql", empty, "selec 1"), "syntax error"),
        (("sql", empty, "from budgets"), '"budget"'),
        (("views", empty, "budgets"), "did you mean 'budget'"),
        (("init", "quick"), "did you mean 'quickstart'"),
        *(((command, tmp_path), "is not a ledger") for command in ("verify", "seal", "audit", "views")),
    ]:
        outcome = cli(*arguments)
        assert (outcome.status, outcome.out) == (2, "")
        assert message in outcome.err


@pytest.mark.leaf
def test_views_are_listed_with_units(cli, empty):
    assert "energy_j [joules]" in cli("views", empty, "budget").out
    assert {"runs", "order_effects", "exposures"} <= {
        row["view"] for row in cli("views", empty, "--format", "json").rows
    }


def test_special_numbers_stay_distinct_in_every_format(cli, empty):
    sql = "select unnest(['nan', 'inf', '-inf', '-0.0', null]::double[]) as x, '1e24'::hugeint as big"
    texts = ["NaN", "Infinity", "-Infinity", "-0.0"]
    printed = cli("sql", empty, sql, "--format", "json").rows
    assert [str(row["x"]) for row in printed] == [*texts, "None"]
    assert printed[0]["big"] == 10**24
    assert [
        row["x"] for row in csv.DictReader(io.StringIO(cli("sql", empty, sql, "--format", "csv").out))
    ] == [*texts, ""]
    assert [line.split()[0] for line in cli("sql", empty, sql).out.splitlines()[2:]] == [*texts, "NULL"]


def test_a_time_keeps_its_nanoseconds(cli, empty):
    printed = cli("sql", empty, "select make_timestamp_ns(86400000000007) as day", "--format", "json")
    assert printed.rows == [{"day": "1970-01-02 00:00:00.000000007"}]


def test_text_stays_text_in_terminals_and_spreadsheets(cli, empty):
    sql = "select '=1+1' as a, chr(27) || '[2J[red]𝔼' as b, -1 as c"
    assert cli("sql", empty, sql).out.splitlines()[2].split() == ["=1+1", "\\x1b[2J[red]𝔼", "-1"]
    assert cli("sql", empty, sql, "--format", "csv").out.splitlines()[1] == "'=1+1,\x1b[2J[red]𝔼,-1"
    assert cli("sql", empty, sql, "--format", "json").rows == [{"a": "=1+1", "b": "\x1b[2J[red]𝔼", "c": -1}]


def test_help_lists_each_command_once_under_its_job(cli):
    listed = re.findall(r"^  ([a-z]+)  ", cli("--help").out, re.MULTILINE)
    assert sorted(listed) == sorted(every_command().commands)
    assert "Review a claim:\n  review" in cli("--help").out


def test_the_version_is_the_projects(cli, pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    assert cli("--version") == (0, f"trainledger {project['version']}\n", "")


def test_a_terminal_is_shown_a_bar_and_the_result_stays_clean(cli, tmp_path, monkeypatch):
    for _ in range(2):
        with tl.start_run(tmp_path / "runs") as run:
            run.log(0, {"loss": 1.0})
    plain = cli("verify", tmp_path / "runs")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    shown = cli("verify", tmp_path / "runs")
    assert (shown.out, plain.err) == (plain.out, "")
    assert "Hashing stream" in shown.err


@pytest.mark.leaf
def test_short_results_are_sentences(cli, tmp_path):
    for name, loss in ("a", 1.0), ("b", 2.0):
        with tl.start_run(tmp_path / "runs", run_id=name) as run:
            run.log(3, {"loss": loss})
    parted = cli("diff", tmp_path / "runs", "a", "b")
    assert parted.out.startswith(
        "The runs differ first in their arithmetic. At step 3 the first run has loss"
    )
    checked = cli("check", tmp_path / "runs")
    assert "finite_losses: pass, 2 examined." in checked.out
    assert "NULL" not in checked.out + cli("audit", tmp_path / "runs").out


@pytest.mark.leaf
def test_a_carriage_return_in_a_name_starts_no_row_of_csv(cli, tmp_path):
    tl.start_run(tmp_path, name="a\r=1+1", run_id="b\r=1+1").close()
    out = cli("sql", tmp_path, "select name from runs", "--format", "csv").out
    assert list(csv.reader(io.StringIO(out, newline=""))) == [["name"], ["a\r=1+1"]]
    out = cli("tail", tmp_path, "--no-follow", "--format", "csv").out
    assert {row[1] for row in csv.reader(io.StringIO(out, newline=""))} == {"run_id", "b\r=1+1"}
