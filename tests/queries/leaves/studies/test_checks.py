import json
import shutil

import msgspec
import pytest

import trainledger as tl
from tests import studies
from tests.building import Builder, rows
from tests.forging import drop_rows, forge, set_value
from trainledger.ledger.events.controls import RecordApplication, UpdateRecord
from trainledger.ledger.events.runs import Environment, PlannedRun
from trainledger.ledger.events.state import Checkpoint
from trainledger.ledger.leaves.studies.plan import register, registered_plans
from trainledger.ledger.store.folder import create_ledger
from trainledger.ledger.store.reader import Ledger
from trainledger.ledger.store.seals import write_seal
from trainledger.queries.leaves.checks.contract import check

ALL_CUTS = "age+exp+cap+state+fac+lock"
FAMILY = {"digits": {"generator": "digits", "tasks": {"a": [0, 1], "b": [2, 3], "c": [4, 5]}}}


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    document = studies.tables(
        ["modular", "sequential", "joint", "pbt", "random_curriculum"],
        orders=["a>b>c", "c>b>a", "b>a>c"],
        seeds=[0],
        stage={"cuts": ["none", "exp+cap", ALL_CUTS], "baseline": True},
        families=FAMILY,
        tuning={"trials": 1, "seeds": [1000]},
        limits={"n_forward": 10**6, "active_parameters": 10**4},
        analysis={"equal": ["n_accepted"]},
    )
    return studies.run(tmp_path_factory.mktemp("honest"), document)


def having(status, results):
    return {result.check: result for result in results if result.status == status}


def only_failure(ledger):
    (failure,) = having("fail", check(ledger)).values()
    return failure


def test_an_honest_study_passes_every_check_that_applies(honest, cli):
    outcome = cli("check", honest, "--format", "json")
    assert outcome.status == 0
    assert len(outcome.rows) == 13
    assert {row["check"] for row in outcome.rows if row["status"] != "pass"} <= {"canonical", "allowance"}


def last_event(ledger, tag, method, cuts, where):
    """The last matching event of the run in the order c>b>a."""
    (run_id,) = (
        row["run_id"]
        for row in Ledger(ledger).table("run_start").to_pylist()
        if (row["role"], row["method"], row["cuts"], row["order"]) == ("planned", method, cuts, list("cba"))
    )
    events = [row for row in Ledger(ledger).table(tag).to_pylist() if row["run_id"] == run_id]
    return max((row for row in events if where.items() <= row.items()), key=lambda row: row["seq"])


DROP = None, None
BREAKS = [
    ("permutation", "checkpoint", "sequential", "none", {"position": 0}, ("digest", "x"), "initial image"),
    ("exposure", "exposure", "joint", "none", {"task": "b"}, ("data_digest", "x"), "batches of b"),
    ("exposure", "evaluation", "pbt", "none", {"split": "test"}, ("data_digest", "x"), "test data of"),
    ("capacity", "capacity", "modular", "none", {}, ("allocated_parameters", 9000), "ceiling"),
    ("reset", "reset", "modular", ALL_CUTS, {}, ("digest", "x"), "digest after a reset"),
    ("sham", "sham", "modular", ALL_CUTS, {}, ("digest", "x"), "its seed gives"),
    ("budget", "acceptance", "modular", "exp+cap", {"task": "a"}, ("module", "b"), "module b accepted"),
    ("execution", "environment", "sequential", "none", {}, ("precision", "bfloat16"), "precision: bfloat16"),
    ("registration", "run_start", "joint", "none", {}, ("time_ns", 1), "before its plan"),
    ("completeness", "run_end", "sequential", "none", {}, DROP, "never ended"),
]


def edit_of(event, tag, column, value):
    def where(row):
        return (row["attempt"], row["seq"]) == (event["attempt"], event["seq"])

    return set_value(tag, column, value, where) if column else drop_rows(tag, where)


@pytest.mark.parametrize(("name", "tag", "method", "cuts", "where", "change", "words"), BREAKS)
def test_one_edit_breaks_one_check(honest, tmp_path, name, tag, method, cuts, where, change, words):
    event = last_event(honest, tag, method, cuts, where)
    forge(honest, tmp_path, edit_of(event, tag, *change))
    failure = only_failure(tmp_path)
    assert (failure.check, failure.n_offending, failure.run_id) == (name, 1, event["run_id"])
    assert failure.seq == (0 if change is DROP else event["seq"])
    assert words in failure.detail


def test_every_offender_is_listed(honest, tmp_path, cli):
    edits = [
        ("block", "sequential", "none", {}, ("task", "b")),
        ("capacity", "modular", "exp+cap", {}, ("quota_parameters", 5)),
        ("capacity", "pbt", "none", {}, ("active_parameters", 10**5)),
        ("reset", "modular", ALL_CUTS, {"position": 1}, ("parts", ["module/c"])),
        ("reset", "modular", ALL_CUTS, {"position": 2}, DROP),
        ("sham", "modular", ALL_CUTS, {"position": 2}, ("macs", 1)),
        ("sham", "modular", ALL_CUTS, {"position": 3}, DROP),
        ("forward", "joint", "none", {}, ("examples", 10**6)),
        ("evaluation", "sequential", "none", {"purpose": "probe"}, DROP),
        ("acceptance", "modular", "none", {}, ("examples", 999)),
        ("update", "modular", "exp+cap", {}, ("skipped", True)),
        ("planned_run", "pbt", "none", {}, ("seed", 9)),
    ]
    events = [last_event(honest, *edit[:4]) for edit in edits]

    def edit_all(tag, batch):
        for event, edit in zip(events, edits, strict=True):
            batch = edit_of(event, edit[0], *edit[4])(tag, batch)
        return batch

    forge(honest, tmp_path, edit_all)
    outcome = cli("check", tmp_path, "--offenders", "--format", "json")
    expected = "trained b", "quota is 5", "are active", "touched module/c", "no reset", "for its message"
    expected += "has no sham", "n_forward", "n_eval", "n_accepted", "U[a,a]", "does not list it"
    assert (outcome.status, sum(not row["notice"] for row in outcome.rows)) == (1, len(edits))
    for event, words in zip(events, expected, strict=True):
        assert [row["run_id"] for row in outcome.rows if words in row["detail"]] == [event["run_id"]]


def test_events_past_the_seal_offend_unless_they_are_a_jobs(honest, tmp_path):
    ledger = shutil.copytree(honest, tmp_path / "ledger")
    end = last_event(ledger, "run_end", "sequential", "none", {})
    with Builder(ledger) as build:
        build.run("job", [tl.Exposure(examples=3)])
        late = [tl.Backward(examples=0)]
        build.events(late, end["run_id"], attempt=end["attempt"], first_seq=end["seq"] + 1)
    failure = only_failure(ledger)
    assert msgspec.structs.astuple(failure)[3:6] == (1, end["run_id"], end["seq"] + 1)
    assert failure.check == "registration"


@pytest.fixture
def folder(tmp_path):
    create_ledger(tmp_path / "ledger")
    return tmp_path / "ledger"


def test_stages_seeds_and_failed_runs(honest, folder):
    (plan,) = registered_plans(Ledger(honest)).values()
    registration = register(plan)
    listed = {"failed": ("one", 0), "missing": ("one", 1), "reuses": ("two", 0), "later": ("three", 2)}
    with Builder(folder) as build:
        build.events([registration])
        for start_s, (run_id, (stage, seed)) in enumerate(listed.items(), 1):
            cell = {"plan": registration.digest, "family": "digits", "stage": stage, "method": "sequential"}
            cell |= {"cuts": "none", "order": tuple("abc"), "seed": seed, "role": "planned"}
            build.events([PlannedRun(**cell)], run_id)
            if seed == 0:
                build.run(run_id, status="failed", start_s=start_s, **cell)
    write_seal(Ledger(folder))
    failures = having("fail", check(folder)).values()
    assert [(each.check, each.n_offending, each.run_id) for each in failures] == [
        ("completeness", 1, "missing"),
        ("registration", 1, "reuses"),
    ]


def test_a_pareto_plan_waives_equal_budgets(tmp_path):
    document = studies.tables(orders=["a>b>c", "c>b>a"], seeds=[0], families=FAMILY)
    ledger = studies.run(tmp_path, document | {"analysis": {"budget": "pareto"}})
    probe = last_event(ledger, "evaluation", "sequential", "none", {"purpose": "probe"})
    forge(ledger, tmp_path / "forged", edit_of(probe, "evaluation", *DROP))
    assert "budget" in having("pass", check(tmp_path / "forged"))


def job(batches, tasks="a", **fields):
    events = [Environment("", "", "")]
    for task in tasks:
        for batch in batches:
            events += [tl.Exposure(task=task, examples=2, **batch, **fields), tl.Update(task=task)]
    return events


def test_jobs_are_compared_on_request(folder, cli):
    digests = [{"data_digest": digest} for digest in "xyz"]
    with Builder(folder) as build:
        build.run("short", job(digests[:2]))
        build.run("same", job(digests[:2]))
        build.run("long", job(digests))
        build.run("counted", job([{}, {}]))
        build.run("named", job([{"example_ids": (1, 2)}, {"example_ids": (3, 4)}]))
        build.run("renamed", job([{"example_ids": (1, 2)}, {"example_ids": (3, 5)}]))
        build.run("shuffled", job([{"example_ids": (4, 2)}, {"example_ids": (3, 1)}]))
    assert len(having("not_applicable", check(folder))) == 12
    assert having("pass", check(folder, runs=["short", "same"])).keys() == {
        "exposure",
        "budget",
        "repeated_batches",
    }
    assert having("pass", check(folder, runs=["sho", "count"])).keys() == {"budget", "repeated_batches"}
    assert having("pass", check(folder, runs=["named", "shuffled"])).keys() == {
        "exposure",
        "budget",
        "repeated_batches",
    }
    assert having("fail", check(folder, runs=["named", "renamed"])).keys() == {"exposure"}
    outcome = cli("check", folder, "--run", "short", "--run", "long")
    assert outcome.status == 1
    assert "n_data: 6, but 4 in run short; n_updates: 3, but 2 in run short" in outcome.out
    assert ["n_data", "4", "6", "false"] in [line.split() for line in outcome.out.splitlines()]
    unknown = cli("check", folder, "--run", "short", "--run", "lost")
    assert (unknown.status, "'lost'" in unknown.err) == (2, True)


def test_the_orders_of_one_cell_and_seed_are_compared(folder):
    with Builder(folder) as build:
        build.run("ab", job([{}], "ab"), order=("a", "b"), seed=0)
        build.run("ba", job([{}, {}], "ba"), order=("b", "a"), seed=0, start_s=1)
        build.run("other seed", job([{}] * 3, "ba"), order=("b", "a"), seed=1)
        for run_id in "ab", "ba", "bc":
            scores = [tl.Evaluation(task=task, score=0.5) for task in run_id]
            build.run(f"imported {run_id}", scores, role="imported", order=tuple(run_id), seed=0)
    failures = having("fail", check(folder))
    assert {name: each.run_id for name, each in failures.items()} == {
        "permutation": "imported bc",
        "exposure": "ba",
        "budget": "ba",
    }
    assert rows(folder, "select distinct run_id from exposure_offenders") == [{"run_id": "ba"}]


def records_of(order, digest=lambda task, position: task):
    return [
        UpdateRecord(position, task, part, "add", digest(task, position) if part == "net" else task)
        for position, task in enumerate(order, 1)
        for part in ("net", "keys")
    ]


def applied(records):
    turns = sorted({(record.task, record.position) for record in records})
    return [
        RecordApplication(turn, record.position, record.task, record.part, record.digest)
        for turn, block in enumerate(turns, 1)
        for record in records
        if (record.task, record.position) == block
    ]


@pytest.mark.parametrize(
    ("edit", "seq", "words"),
    [
        (lambda steps: steps[:-1], 2, "never applied"),
        (lambda steps: [*steps, steps[-1]], 9, "applied again"),
        (lambda steps: steps[::-1], 7, "after turn 2"),
        (lambda steps: [msgspec.structs.replace(step, turn=step.position) for step in steps], 5, "turn is 1"),
        (lambda steps: [msgspec.structs.replace(step, digest="x") for step in steps], 5, "not the one"),
    ],
)
def test_records_are_applied_once_in_name_order(folder, edit, seq, words):
    records = records_of("ba")
    with Builder(folder) as build:
        build.run("right", records + applied(records))
        build.run("wrong", records + edit(applied(records)))
    failure = only_failure(folder)
    assert msgspec.structs.astuple(failure)[:6] == ("canonical", "fail", 2, 1, "wrong", seq)
    assert words in failure.detail


def test_canonical_verdicts(folder):
    with Builder(folder) as build:
        for seed in 0, 1:
            for order in "aba", "baa":
                by_visit = records_of(order, lambda task, at: f"{seed}{task}{order[:at].count(task)}")  # noqa: B023
                by_position = records_of(order, lambda task, at: str(at))
                for method, state, records, role in [
                    ("agrees", str(seed), by_visit, "job"),
                    ("blends", order, by_visit, "job"),
                    ("remembers", order, by_position, "job"),
                    ("unrecorded", order, [], "job"),
                    ("imported", order, by_visit, "imported"),
                    (f"only {order}", order, by_visit, "job"),
                ]:
                    events = [Checkpoint(part="net", digest=state, size_bytes=1, position=3), *records]
                    start = {"role": role, "method": method, "seed": seed, "order": tuple(order)}
                    build.run(json.dumps(start), events, **start)
    found = rows(folder, "from canonical_verdicts")
    assert {row["method"]: (row["verdict"], row["differing_parts"]) for row in found} == {
        "agrees": ("no_effect", []),
        "blends": ("scheduling", []),
        "remembers": ("history_dependent", ["net"]),
    } | dict.fromkeys(["unrecorded", "imported", "only aba", "only baa"], ("not_evaluable", []))
