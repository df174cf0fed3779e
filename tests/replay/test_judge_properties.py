"""Seeded searches for a forgery that an audit confirms, and for an honest loop that it accuses."""

import os
import random
import warnings

import pytest

import trainledger as tl
from tests.building import rows
from tests.forging import forge, replace_rows
from tests.jobs import audit_in_process, in_process
from tests.replay.loops import STEPS, Shape, train
from trainledger._leaves import has_leaves
from trainledger.ledger.store.reader import Ledger
from trainledger.replay.audits.jobs import JobAudit, job_history
from trainledger.replay.audits.stages import one_stage
from trainledger.replay.records.catalogue import Catalogue
from trainledger.replay.scripts.script import Script

MORE = int(os.environ.get("TRAINLEDGER_MORE_SEEDS", 1))
SHAPE, KILLED_AT = Shape(loop="carry", prefetch="carried", timer="dt"), 7
# Every audit says that it confirms none of these: when a thing happened, and on what machine.
OF_THE_MACHINE = {"environment", "numerics", "resumption"}
UNSHOWN = {"time_ns", "stream"}


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    ledger = tmp_path_factory.mktemp("honest")
    train(ledger, SHAPE, kill_at=KILLED_AT)
    train(ledger, SHAPE)
    return ledger, audited(ledger)[0]


def audited(ledger, **options):
    history = job_history(Catalogue(Ledger(ledger)), "job")
    audit = JobAudit(history, [one_stage(history)], lambda stage: Script(["train"], recorded=stage.history))
    with in_process(lambda: train("unused", SHAPE)):
        return audit.run(**options), audit


def altered(value, draw):
    if isinstance(value, list):
        return [altered(value[0], draw), *value[1:]] if value else None
    if isinstance(value, bool):
        return not value
    if isinstance(value, str):
        return draw.choice(["train", "failed", "0" * 64]) if value[:1] != "{" else '{"lr": 7}'
    return 3 if value is None else value + draw.choice([1, 100])


def forgery(ledger, folder, draw):
    """Changes one field of one event, or drops it, or repeats it. Returns the kind, the event and what became of it."""
    stored = Ledger(ledger)
    tag = draw.choice(sorted(set(stored.tags) - OF_THE_MACHINE) + ["scalars", "evaluation"] * 2)
    row = draw.choice(sorted(stored.table(tag).to_pylist(), key=lambda row: (row["time_ns"], row["seq"])))
    fields = [name for name, value in row.items() if value not in (None, []) and name not in UNSHOWN]
    field = draw.choice(fields)
    changed = {field: altered(row[field], draw)}
    versions = draw.choice([[changed], [changed], [changed], [], [{}, {"seq": 10**6}]])

    def is_it(other):
        return (other["attempt"], other["seq"]) == (row["attempt"], row["seq"])

    forge(ledger, folder, replace_rows(tag, is_it, lambda own: [own | each for each in versions]))
    return tag, row, [row | each for each in versions]


def history_shown(ledger):
    """What the views show of the job as its history, as against its lost work and its attempts."""
    queries = (
        "select metric, step, value, updates, examples, flops from curves where metric != 'dt'",
        "select columns('^(n_|bytes_|flops)') from budget_lineage",
        "select method, config, status, world_size from runs",
        "from final_states",
        "select step, size_bytes from kept_states",
        *(["from task_scores"] if has_leaves() else []),
    )
    return [sorted(map(repr, rows(ledger, sql))) for sql in queries]


@pytest.mark.parametrize("seed", range(20 * MORE))
def test_no_audit_confirms_a_forged_event_and_a_whole_one_never_passes_it_in_silence(honest, tmp_path, seed):
    ledger, plain = honest
    tag, original, forged = forgery(ledger, tmp_path, random.Random(seed))
    # A sample says nothing of the other kinds, so only some seeds check that it survives them.
    is_sampled = tag in ("scalars", "evaluation") or seed % 4 == 0
    try:
        audits = [audited(tmp_path), *([audited(tmp_path, sample=0)] if is_sampled else [])]
    except tl.LedgerError:
        return
    for row in (each for each in forged if each != original and tag in ("scalars", "evaluation")):
        name = row["names"][0] if tag == "scalars" else f"{row['split']}/{row['metric']}"
        only_renumbered = row | {"seq": original["seq"]} == original and len(forged) == 1
        for _, audit in () if only_renumbered else audits:
            assert not audit.coverage.confirms(row["attempt"], row["seq"], name), row
    whole = audits[0][0]
    if whole.verdict == "exact" and whole.not_confirmed == plain.not_confirmed:
        assert history_shown(tmp_path) == history_shown(ledger), (tag, original, forged)


def test_the_honest_job_is_confirmed_but_for_its_timer_and_its_lost_work(honest):
    ledger, finding = honest
    assert (finding.verdict, finding.not_confirmed[0]) == ("exact", "dt")
    assert [name.split()[-1] for name in finding.not_confirmed[1:]] == ["work", "attempts"]
    coverage = audited(ledger)[1].coverage
    points = rows(ledger, "select attempt, seq, metric from metric_points")
    assert len(points) == 2 * STEPS + 3
    assert all(coverage.confirms(*row.values()) == (row["metric"] != "dt") for row in points)


@pytest.mark.leaf
@pytest.mark.parametrize("seed", range(10 * MORE))
def test_no_shape_of_an_honest_loop_is_a_mismatch(tmp_path, seed):
    draw = random.Random(seed)
    shape = Shape.drawn(draw)
    later = shape.with_rate(draw.choice([shape.lr, shape.lr, 0.01]))
    kills = sorted(draw.sample(range(STEPS), draw.randint(0, 2)))
    with warnings.catch_warnings(action="ignore"):
        for number, kill_at in enumerate([*kills, None]):
            train(tmp_path, later if number else shape, kill_at, delay_s=200)
        command = draw.choice([shape, later]) if kills else shape
        how = draw.choice([{}, {"sample": 1, "seed": seed}])
        finding = audit_in_process(tmp_path, "job", lambda: train("unused", command), **how)
    loses_state = shape.prefetch == "forgotten" and (kills or how)
    is_plain = not loses_state and (later == shape or not kills)
    assert finding.verdict in ({"exact"} if is_plain else {"exact", "inconclusive"}), (
        shape,
        kills,
        finding.detail,
    )
    if shape.timer and finding.verdict == "exact":
        assert shape.timer in finding.not_confirmed
