"""Kept states: audits of single spans, resumptions, rebuilt states and rehearsals."""

import random
import re
import shutil

import pytest
import safetensors.numpy
import torch

import trainledger as tl
from tests.building import rows
from tests.forging import drop_rows, forge, insert_rows
from tests.jobs import audit_in_process, in_process
from tests.replay.spans import STEPS, Killed, train

SPANS = "0 to 4", "4 to 8", "8 to 12", "12 to 16", "16 to 18"
EXACT = dict.fromkeys(SPANS, "exact")


@pytest.fixture(autouse=True)
def generators_restored():
    state = random.getstate()
    with torch.random.fork_rng():
        yield
    random.setstate(state)


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    ledger = tmp_path_factory.mktemp("honest")
    return ledger, train(ledger)


def audit(ledger, script=lambda: train("unused"), **options):
    return audit_in_process(ledger, "job", script, **options)


def verdicts(ledger, **options):
    return dict(re.findall(r"steps (\d+ to \d+): (\w+)", audit(ledger, sample=99, **options).detail))


def same_weights(one, other):
    return all(torch.equal(one[name], torch.as_tensor(other[name])) for name in one)


@pytest.mark.leaf
def test_a_span_is_replayed_alone_and_the_output_says_what_is_left(honest):
    trained = []
    finding = audit(
        honest[0], lambda: train("unused", at_batch=lambda number, _: trained.append(number)), steps=(9, 11)
    )
    assert (finding.verdict, trained) == ("exact", list(range(16, 24)))
    assert (
        "steps 8 to 12: exact.\nReplayed 4 of 18 steps (22.2%).\nThe other 14 steps were not checked"
        in finding.detail
    )
    assert verdicts(honest[0]) == EXACT
    assert audit(honest[0]).verdict == "exact"


@pytest.mark.leaf
def test_a_sample_has_the_first_span_the_last_and_those_that_the_seed_draws(honest):
    drawn = [
        re.findall(r"steps (\d+ to \d+):", audit(honest[0], sample=1, seed=seed).detail)
        for seed in (0, 1, 2, 0)
    ]
    assert {(first, last) for first, _, last in drawn} == {(SPANS[0], SPANS[-1])}
    assert drawn[0] == drawn[3] and len(set(map(tuple, drawn))) > 1


@pytest.mark.leaf
@pytest.mark.parametrize(
    ("cheat", "span", "named"),
    [
        ("nudge", "8 to 12", "At step 9 the ledger has the output's hash"),
        ("swap", "8 to 12", "At step 9 the ledger has the batch's hash"),
        ("test example", "8 to 12", "At step 9 the ledger has the batch's hash"),
        ("unlogged", "8 to 12", "The first tensor to differ is 0.weight, seen at step 12"),
        ("rate", "8 to 12", "At step 10 the ledger has the sampled weights"),
        ("pretrained", "0 to 4", "At step 0 the ledger has the hash of the"),
        ("score", "16 to 18", "the ledger has test/mse ="),
    ],
)
def test_a_cheat_is_caught_in_its_span_and_the_others_stay_exact(tmp_path, cheat, span, named):
    train(tmp_path, cheat=cheat)
    finding = audit(tmp_path, sample=99)
    assert dict(re.findall(r"steps (\d+ to \d+): (\w+)", finding.detail)) == EXACT | {span: "mismatch"}
    assert (finding.verdict, named in finding.detail) == ("mismatch", True), finding.detail


def blob_of(ledger, part, step):
    (row,) = rows(ledger, f"select digest from checkpoints where kept and part = '{part}' and step = {step}")
    return ledger / "blobs" / row["digest"]


@pytest.mark.leaf
def test_a_replaced_state_is_a_mismatch_and_a_pruned_one_says_what_to_ask_for(honest, tmp_path):
    ledger = shutil.copytree(honest[0], tmp_path / "copy")
    (pruned := blob_of(ledger, "model/3.weight", 12)).unlink()
    assert verdicts(ledger) == EXACT | {"12 to 16": "not_replayable"}
    assert (
        f"Ask the author for the files of run job at that step, such as blobs/{pruned.name}"
        in audit(ledger, steps=(12, 16)).detail
    )
    shutil.copy(blob_of(ledger, "model/3.weight", 16), blob_of(ledger, "model/3.weight", 8))
    finding = audit(ledger, steps=(0, 4))
    assert (finding.verdict, finding.part) == ("mismatch", "model/3.weight")


@pytest.mark.leaf
def test_a_state_replaced_together_with_its_digests_fails_the_span_that_should_have_made_it(honest, tmp_path):
    """The run is another job's up to step 8, and the honest one's from its state there on."""
    train(tmp_path / "other", cheat="pretrained")
    theirs = {row["part"]: row for row in rows(tmp_path / "other", "from checkpoints where step = 8")}

    def edit(tag, batch):
        if tag != "checkpoint":
            return batch
        swapped = [
            row | {name: theirs[row["part"]][name] for name in ("digest", "size_bytes")}
            if row["step"] == 8
            else row
            for row in batch.to_pylist()
        ]
        return batch.from_pylist(swapped, batch.schema)

    forge(honest[0], tmp_path / "forged", edit)
    for source in (honest[0], tmp_path / "other"):
        shutil.copytree(source / "blobs", tmp_path / "forged/blobs", dirs_exist_ok=True)
    assert verdicts(tmp_path / "forged") == EXACT | {"4 to 8": "mismatch", "8 to 12": "mismatch"}


@pytest.mark.leaf
def test_an_event_that_bears_a_spans_step_but_lies_in_another_is_not_vouched_for(honest, tmp_path):
    forge(
        honest[0],
        tmp_path / "forged",
        insert_rows("scalars", lambda row: row["step"] == 13, step=9, seq=10**6),
    )
    assert "1 values that have these steps" in audit(tmp_path / "forged", steps=(8, 12)).detail
    assert [audit(tmp_path / "forged", **how).verdict for how in ({"sample": 0}, {})] == ["mismatch"] * 2


@pytest.mark.leaf
@pytest.mark.filterwarnings("ignore:the optimizer has a scheduler")
@pytest.mark.parametrize(
    ("forgotten", "named"), [("scheduler", "a learning-rate scheduler"), ("sums", "a running sum")]
)
def test_state_that_an_honest_script_does_not_keep_is_named_and_is_no_mismatch(tmp_path, forgotten, named):
    def script(ledger="unused"):
        train(ledger, forget=[forgotten])

    script(tmp_path)
    assert "mismatch" not in verdicts(tmp_path, script=script).values()
    with in_process(script):
        found = {each.check: each for each in tl.rehearse(["train"], steps=8)}
    assert (found["repeats"].status, found["resumes"].status, named in found["resumes"].detail) == (
        "pass",
        "fail",
        True,
    )


@pytest.mark.leaf
def test_a_rehearsal_passes_a_sound_script_and_names_an_unseeded_generator(cli):
    with in_process(lambda: train("unused")):
        outcome = cli("rehearse", "--steps", 10, "--format", "json", "--", "train")
    assert (outcome.status, [row["status"] for row in outcome.rows]) == (0, ["pass", "pass", "notice"])
    with in_process(lambda: train("unused", seeds=["python"])):
        outcome = cli("rehearse", "--steps", 4, "--", "train")
    assert (outcome.status, "These were not: numpy (call numpy.random.seed)" in outcome.out) == (1, True)


@pytest.mark.leaf
@pytest.mark.parametrize(("seed", "workers"), [(0, 2), (1, 0), (2, 0), (3, 0)])
def test_a_job_killed_at_random_steps_ends_in_the_bits_of_an_unbroken_one(tmp_path, seed, workers):
    ledger, draw, done_again = tmp_path / "runs", random.Random(seed), 0
    unbroken = train(ledger, workers=workers, run_id="unbroken")
    for last_batch in sorted(draw.sample(range(2 * STEPS), 3)):

        def kill(number, run, last_batch=last_batch):
            if number == last_batch:
                raise Killed

        with pytest.raises(Killed):
            train(ledger, workers=workers, resume=True, at_batch=kill)
        done_again += last_batch % 8 + 1  # The batches since the last kept state.
    forge(ledger, killed := tmp_path / "killed", drop_rows("run_end", lambda row: row["run_id"] == "job"))
    shutil.copytree(ledger / "blobs", killed / "blobs", dirs_exist_ok=True)
    assert same_weights(unbroken, train(killed, workers=workers, resume=True))
    assert tl.diff(killed, "unbroken", "job") is None
    examples = [
        rows(killed, f"select n_data from {view} where run_id = 'job'")[0]["n_data"]
        for view in ("budget_lineage", "budget")
    ]
    assert examples == [144, 144 + 4 * done_again]
    counts = rows(killed, "select count(*) as n from metrics_lineage group by run_id")
    assert counts == [{"n": STEPS + 3}] * 2
    if not workers:
        assert {*verdicts(killed).values(), audit(killed).verdict} == {"exact"}


@pytest.mark.leaf
def test_an_unchanged_tensor_is_stored_once_and_a_state_is_plain_safetensors(honest):
    frozen = rows(
        honest[0],
        "select count(*) as n, count(distinct digest) as files from checkpoints where part = 'model/0.bias'",
    )
    assert frozen == [{"n": 6, "files": 1}]
    kept = rows(honest[0], "select step, resumable from kept_states order by step")
    assert [tuple(row.values()) for row in kept] == [*((step, True) for step in range(0, 17, 4)), (18, True)]
    stored = safetensors.numpy.load_file(blob_of(honest[0], "model/3.weight", 18))
    assert torch.equal(torch.from_numpy(stored["tensor"]), honest[1]["3.weight"])


@pytest.mark.leaf
def test_a_jobs_state_is_rebuilt_at_its_end_or_by_replay_at_any_step(honest, cli, tmp_path):
    assert cli("rebuild", honest[0], "job", "-o", tmp_path / "last").status == 0
    last = safetensors.numpy.load_file(tmp_path / "last")
    assert same_weights({f"model/{name}": each for name, each in honest[1].items()}, last)
    with pytest.raises(tl.BadInput, match="the nearest are at 4, 8, 12"):
        tl.rebuild(honest[0], "job", step=9)
    with in_process(lambda: train("unused")):
        state = tl.rebuild(honest[0], "job", step=9, command=["train"])
    assert (state["optimizer0/state/0/step"], state["model/1.num_batches_tracked"]) == (9, 18)


@pytest.mark.leaf
@pytest.mark.filterwarnings("ignore:run job had completed")
def test_mistakes_in_resuming_are_named_and_lose_nothing(honest, tmp_path):
    ledger = shutil.copytree(honest[0], tmp_path / "copy")
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters())
    with pytest.raises(tl.BadInput, match="never reached the batch"):
        tl.start_run(ledger, run_id="job", resume=True).close()
    with (
        pytest.raises(tl.BadInput, match="an optimizer stepped before"),
        tl.start_run(ledger, run_id="job", resume=True) as run,
    ):
        tl.watch(run, model, optimizer)
        optimizer.step()
    with pytest.raises(tl.BadInput, match="also/sums is in the checkpoint or in this script"):
        train(ledger, resume=True, forget=["sums"])
    assert same_weights(honest[1], train(ledger, resume=True))
    shutil.rmtree(ledger / "blobs")
    with pytest.raises(tl.BadInput, match="They were pruned"):
        train(ledger, resume=True)
    with pytest.raises(tl.BadInput, match="no segment 5:99"):
        audit(ledger, steps=(5, 99))
