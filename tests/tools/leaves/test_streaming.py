import io
import json
import signal
import subprocess
import sys

import jsonschema
import pytest

import trainledger as tl
from tests.building import rows

LINES = [
    {"kind": "run_start", "method": "sgd", "seed": 17982163893102248868, "config": {"lr": 0.1}},
    {"kind": "exposure", "task": "NaN", "examples": 32},
    {"kind": "update", "step": 0, "loss": "NaN"},
    {"kind": "forward", "examples": 32, "flops": 10**24},
    {"kind": "log", "step": 0, "values": {"lr": 0.05, "norm": "-Infinity"}},
    {"kind": "define", "tag": "team.upload", "fields": {"size_bytes": "integer", "note": "string"}},
    {"kind": "team.upload", "size_bytes": 7},
    {"kind": "exposure", "examples": 1, "run_id": "other"},
    {"kind": "run_end", "status": "failed", "reason": "why", "run_id": "other"},
]


@pytest.fixture
def ingest(cli, monkeypatch, tmp_path):
    def call(text, *options):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode(errors="surrogateescape"))))
        return cli("ingest", tmp_path, *options)

    return call


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n\r\n")])
def test_lines_become_events(ingest, tmp_path, start, newline):
    outcome = ingest(start + newline.join(map(json.dumps, LINES)), "--run-id", "mine")
    assert (outcome.status, outcome.out) == (0, "mine\nother\n")
    sql = (
        "select run_id, status, seed, n_data, n_forward from runs join budget using (run_id) order by run_id"
    )
    assert [tuple(row.values()) for row in rows(tmp_path, sql)] == [
        ("mine", "completed", 17982163893102248868, 32, 32),
        ("other", "failed", None, 1, None),
    ]
    assert rows(tmp_path, "select isnan(loss) as x from updates") == [{"x": True}]
    assert rows(tmp_path, "select min(value) as x from metrics") == [{"x": float("-inf")}]
    assert rows(tmp_path, "select size_bytes, note from team.upload") == [{"size_bytes": 7, "note": None}]


def test_the_schema_accepts_those_lines_and_not_wrong_ones(cli):
    validator = jsonschema.Draft202012Validator(json.loads(cli("schema").out))
    validator.check_schema(validator.schema)
    assert all(map(validator.is_valid, LINES))
    wrong = [
        {"kind": "exposure"},
        {"kind": "update", "los": 1},
        {"kind": "update", "loss": "x"},
        {"kind": "plan"},
    ]
    assert not any(map(validator.is_valid, wrong))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("epoch 1 done", "is not JSON"),
        ("\udcff", "is not JSON"),
        ("[" * 100_000, "is not JSON"),
        ("[1]", 'expected an object with a "kind"'),
        ('{"kind": "updat"}', "did you mean 'update'"),
        ('{"kind": "update", "los": 1}', "did you mean 'loss'"),
        ('{"kind": "exposure", "examples": 1.5}', "exposure.examples"),
        ('{"kind": "forward", "examples": 1, "flops": 1' + "0" * 40 + "}", "flops"),
        ('{"kind": "scalars", "step": 0, "names": ["a"], "values": []}', "1 names and 0 values"),
        ('{"kind": "define", "tag": "a.b", "fields": {"seq": "integer"}}', "a field's name"),
    ],
    ids=lambda value: value[:20].encode(errors="replace").decode(),
)
def test_a_bad_line_is_named_and_those_before_it_are_kept(ingest, tmp_path, line, message):
    good = '{"kind": "exposure", "examples": 1}\n'
    outcome = ingest(f"{good}\n{good}{line}\n{good}")
    assert outcome.status == 2
    assert outcome.err.startswith("error: line 4: ")
    assert message in outcome.err
    assert rows(tmp_path, "select status, n_data from runs join budget using (run_id)") == [
        {"status": "failed", "n_data": 2}
    ]


def test_tail_shows_the_last_events_and_then_follows(cli, tmp_path):
    with tl.start_run(tmp_path) as run, tl.start_run(tmp_path) as other:
        for step in range(5):
            run.log(step, {"\x1b[2J": step})
            other.log(99, {"x": 0})
            run.commit()
        options = ["tail", tmp_path, "-n", "2", "--kind", "scalars", "--run", run.id[:8]]
        assert cli(*options, "--no-follow").out.splitlines()[-1].endswith("step=4 \\x1b[2J=4.0")
        assert len(cli(*options, "--no-follow", "--format", "csv").out.splitlines()) == 3
        command = [sys.executable, "-m", "trainledger", *options, "--format", "json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as tail:
            printed = [tail.stdout.readline() for _ in range(3)]
            run.log(5, {"x": 5})
            printed.append(tail.stdout.readline())
            tail.send_signal(signal.SIGTERM)
            printed.append(tail.stdout.read())
    assert [row["step"] for row in json.loads("".join(printed))] == [3, 4, 5]
