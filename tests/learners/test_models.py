"""Methods on modules: the laws, the counts, the optimizers, and what is refused before anything runs."""

import math
import threading
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import cross_entropy

import trainledger as tl
from tests import building, studies
from tests.learners.own import HERE
from tests.learners.plain import assert_same, batches, one_run, plain_network
from trainledger.learners.engine.state import part_files
from trainledger.learners.execution.execute import StoredState, resumed
from trainledger.learners.own_code import torch_seeded
from trainledger.learners.study import groups, workers

NET, ADAPTED = "module/net", f"{HERE}:Adapted"
ON_MODULES = (
    "sequential",
    "joint",
    "replay",
    "ewc",
    "ogd",
    "derpp",
    "lwf",
    "si",
    "agem",
    "detached",
    "scheduler",
    "pbt",
)
SMALL = {"digits": {"generator": "digits", "tasks": {"a": [0, 1], "b": [2, 3]}, "train_examples": 70}}
QUICK = {"families": SMALL, "scoring": {"probes": 0}, "service": {"predictions": 0}}


def work(events):
    fields = {"forward": ["examples"], "backward": ["examples"], "block_end": ["clock_ticks"]}
    fields["traffic"] = ["purpose", "read_bytes", "written_bytes", "peak_bytes"]
    return {tag: [[row[name] for name in names] for row in events[tag]] for tag, names in fields.items()}


@pytest.mark.parametrize(("method", "training"), [(f"{HERE}:Mlp", {}), ("sequential", {"model": "mlp"})])
def test_one_mlp_starts_alike_and_costs_the_same_however_it_is_written(method, training):
    (states, events, _), (expected, reference, _) = one_run(method, training=training), one_run("sequential")
    assert work(events) == work(reference)
    for at, tolerance in ((0, 0), (-1, 1e-5)):
        found, wanted = (list(each[at][NET].values()) for each in (states, expected))
        torch.testing.assert_close(found, wanted, atol=tolerance, rtol=0)


@pytest.mark.parametrize("method", ["ewc", "ogd"])
def test_gradients_by_example_agree_on_lanes_and_on_a_module(method):
    found, wanted = (
        one_run(method, "a>b", {"examples": 8}, training=model, **QUICK)[0][-1]
        for model in ({"model": "mlp"}, {})
    )
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "method",
    [*ON_MODULES, f"{HERE}:Adapters"],
)
def test_on_a_module_resuming_from_bytes_equals_continuing_and_the_backbone_stays(method):
    precision = "bfloat16" if method in ("replay", "lwf") else "float32"
    training = {"model": ADAPTED, "batch": 14, "optimizer": "adam", "precision": precision}
    document = studies.tables(
        [method], ["b>a"], [0], training=training, families=SMALL, scoring={"probes": 4}
    )
    document["methods"] = {method: {"examples": 4} if method in ("ewc", "ogd") else {}}
    experiment, attempts = studies.experiment_and_attempts(document)

    def files(snapshot):
        return {part: next(part_files(tensors, 1)) for part, tensors in snapshot.state.items()}

    with torch.no_grad():
        fold = studies.fold_of(experiment, attempts)
        history = [files(snapshot) for snapshot in fold.boundaries()]
        assert not fold.runs.failures
        fresh = studies.fold_of(experiment, attempts)
        *_, last = fresh.boundaries(resumed(fresh, StoredState(len(history) - 2, 0, history[-2])))
    assert files(last) == history[-1]
    assert history[0]["frozen/0"] == history[-1]["frozen/0"]
    assert (history[0][NET] == history[-1][NET]) == (method == "scheduler")
    assert (last.state[NET]["calls"] > 0) == (method != "scheduler")


@pytest.mark.parametrize(
    ("method", "named"), [("sequential", ADAPTED), (f"{HERE}:Adapters", f"{HERE}:Adapters")]
)
def test_frozen_tensors_are_not_charged_as_updated_and_are_stored_once(method, named, tmp_path):
    training = {"model": ADAPTED, "model_options": {"width": 20_000}}
    document = studies.tables(
        [method], "all", [0], training=training, keep_states=True, canonical=False, **QUICK
    )
    ledger = studies.run(tmp_path, document, workers=1)
    frozen, trained = 65 * 20_000, 128 + 40_000 + 40_000 + 40_002 + 3
    held = building.rows(
        ledger, "select distinct module, allocated_parameters as n from capacities order by all"
    )
    assert held == [{"module": "frozen", "n": frozen}, {"module": "net", "n": trained}]
    (blob,) = (ledger / "blobs").iterdir()
    assert 0 < blob.stat().st_size - 4 * frozen < 1000
    assert sum(each.stat().st_size for each in ledger.rglob("blobs.pack")) < 4 * frozen
    # A step writes the layers' outputs, the gradients of those that train, and each trained parameter twice.
    outputs = 32 * (2 + 20_000 + 20_000 + 2 + 2)  # The last is the whole module, which has a parameter.
    (step,) = building.rows(
        ledger, "select distinct written_bytes from traffic where purpose = 'train' and step = 0"
    )
    assert step["written_bytes"] == pytest.approx(4 * (32 * 20_000 + 2 * outputs + 2 * trained), abs=24)
    run_id = building.rows(ledger, "select min(run_id) as id from runs")[0]["id"]
    assert tl.rebuild(ledger, run_id)["frozen/0/backbone.weight"].shape == (20_000, 64)
    assert {each.verdict for each in tl.audit(ledger, runs=[run_id])} == {"not_replayable"}
    assert {each.verdict for each in tl.audit(ledger, runs=[run_id], block=2, learners=[named, ADAPTED])} == {
        "exact"
    }


def test_bfloat16_halves_the_bytes_of_a_pass_and_is_recorded():
    full, half = (
        one_run("sequential", "a>b", training={"precision": each}, **QUICK)[1]
        for each in ("float32", "bfloat16")
    )
    for field in ("read_bytes", "written_bytes"):
        one, other = (
            [row[field] for row in each["traffic"] if row["purpose"] == "evaluate"] for each in (full, half)
        )
        assert one == [2 * each for each in other]
    assert half["environment"][0]["precision"] == "bfloat16"
    assert half["environment"][0]["probe"] != full["environment"][0]["probe"]
    assert half["update"][-1]["loss"] == pytest.approx(full["update"][-1]["loss"], abs=0.02)


def test_a_module_learners_teacher_is_counted_and_a_pass_in_two_calls_is_one():
    _, events, _ = one_run(f"{HERE}:Taught", "a>b", **QUICK)
    counted = {
        tag: sum(row["examples"] for row in events[tag] if row["purpose"] == "train")
        for tag in ("forward", "backward")
    }
    assert counted == {"forward": 2 * 112, "backward": 112}


@pytest.mark.parametrize("learner", ["OwnLoss", "ByHand"])
def test_an_overridden_loss_keeps_each_example_to_its_head(learner):
    tables = QUICK | {"families": {"digits": SMALL["digits"] | {"scenario": "task"}}}
    found, wanted = (
        one_run(method, "b>a", **tables)[0][-1][NET] for method in (f"{HERE}:{learner}", "sequential")
    )
    torch.testing.assert_close(list(found.values()), list(wanted.values()), atol=1e-5, rtol=0)


@pytest.mark.parametrize("method", ["sequential", f"{HERE}:Mlp"])
@pytest.mark.parametrize(
    ("kind", "training"),
    [
        (torch.optim.SGD, {"momentum": 0.9, "weight_decay": 0.1, "clip": 0.3, "schedule": "linear"}),
        (torch.optim.Adam, {"optimizer": "adam", "weight_decay": 0.1}),
        (torch.optim.AdamW, {"optimizer": "adamw", "weight_decay": 0.5, "schedule": "cosine", "warmup": 0.3}),
    ],
)
def test_the_update_is_torchs(method, kind, training):
    states, events, _ = one_run(method, "b>a", training=training | {"lr": 0.01, "batch": 8}, **QUICK)
    names = ["0.weight", "0.bias", "2.weight", "2.bias"]
    first, last = (dict(zip(names, states[at][NET].values(), strict=True)) for at in (0, -1))
    network = plain_network(first)
    optimizer = kind(
        network.parameters(),
        0.01,
        **{key: training[key] for key in training.keys() & {"momentum", "weight_decay"}},
    )
    factors = {
        None: [1] * 7,
        "linear": [(7 - step) / 7 for step in range(7)],
        "cosine": [0.5, 1, *(math.cos(math.pi * step / 10) ** 2 for step in range(5))],
    }[training.get("schedule")]
    for (x, y), factor in zip(batches(events), 2 * factors, strict=True):
        optimizer.param_groups[0]["lr"] = 0.01 * factor
        optimizer.zero_grad()
        cross_entropy(network(x), y).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), training.get("clip", math.inf))
        optimizer.step()
    assert_same(last, network)


def test_lanes_change_nothing_under_clipping_decay_and_augmentation():
    training = {
        "momentum": 0.9,
        "weight_decay": 0.1,
        "clip": 0.3,
        "augment": ["flip", "shift", f"{HERE}:noisy"],
    }
    experiment, attempts = studies.experiment_and_attempts(
        studies.tables(["sequential"], "all", range(3), training=training, **QUICK)
    )
    together, alone = (
        [
            row["digest"]
            for row in studies.events_of(experiment, group)["checkpoint"]
            if row["run_id"] == attempts[-1].run_id
        ]
        for group in (attempts, attempts[-1:])
    )
    assert together == alone != []


def test_a_convolutional_network_is_tuned_one_pilot_at_a_time_and_audits(tmp_path):
    training = {"model": "convnet", "model_options": {"channels": [4], "batch_norm": True, "dropout": 0.1}}
    document = studies.tables(
        ["sequential"], ["a>b"], [0], training=training, families=SMALL, scoring={"probes": 0}
    )
    document |= {"methods": {"sequential": {"tune": {"lr": [1e-6, 0.2]}}}, "tuning": {"seeds": [7, 8]}}
    ledger = studies.run(tmp_path, document, workers=1)
    assert building.rows(ledger, "select distinct status from runs") == [{"status": "completed"}]
    assert building.rows(ledger, "select config from selections") == [{"config": '{"lr":0.2}'}]
    assert {each.verdict for each in tl.audit(ledger, workers=1)} == {"exact"}


@pytest.mark.parametrize(
    ("method", "training", "message"),
    [
        (
            "static_moe",
            {"model": "convnet"},
            "'static_moe' cannot run in this study: it needs the bundled MLP",
        ),
        ("modular", {"precision": "bfloat16"}, "it needs the bundled MLP"),
        (
            f"{HERE}:Distilled",
            {"model": ADAPTED},
            "it needs a model with a method or a module named 'features'",
        ),
        ("sequential", {"model": f"{HERE}:too_wide"}, r"into \[2, 3\], but the family needs \[2, 2\]"),
        ("sequential", {"model": f"{HERE}:absent"}, "cannot import the model"),
        ("sequential", {"model": "convent"}, "convnet"),
        ("sequential", {"model": "convnet", "model_options": {"chanels": [2]}}, "training.model_options"),
        ("sequential", {"optimizer": "adam", "momentum": 0.9}, "is for sgd"),
        ("sequential", {"augment": ["flop"]}, "unknown 'flop'"),
    ],
)
def test_a_misfit_is_refused_before_anything_is_written(method, training, message, tmp_path):
    with pytest.raises(tl.BadInput, match=message):
        studies.run(tmp_path, studies.tables([method], "all", training=training, **QUICK))
    assert not (tmp_path / "ledger").exists()


def test_the_generator_of_the_gpu_in_use_is_seeded_and_put_back(monkeypatch):
    first, second = torch.Generator().manual_seed(1), torch.Generator().manual_seed(2)
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "default_generators", (first, second))
    with torch_seeded(77, "cuda:1"):
        assert (first.initial_seed(), second.initial_seed()) == (1, 77)
    assert second.initial_seed() == 2


def test_lanes_are_sized_by_the_memory_that_a_gpu_reports(monkeypatch):
    family = {"generator": "synthetic", "train_examples": 40}
    document = studies.tables(
        orders="all", seeds=range(20), training={"hidden": [300, 260]}, families={"f": family}
    )
    experiment, attempts = studies.experiment_and_attempts(document)
    runs, memory = {each.run_id: each.start for each in attempts}, [141 << 30, 1 << 30]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda index: SimpleNamespace(total_memory=memory[index])
    )

    def most(device, pool=1):
        experiment.device = device
        return max(map(len, groups.lane_groups(experiment, runs, None, pool)))

    state_bytes = 4 * (33 * 300 + 301 * 260 + 261 * 2)  # As many as 784-100-100-2 has.
    assert (most("cuda:0"), most("cuda:0", 2)) == (480, 240)
    assert most("cpu") < most("cuda") == most("cuda:1") < memory[1] / (20 * state_bytes)


def test_each_gpu_gets_a_worker_and_keeps_it_when_that_is_lost(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-7, 3")
    both, started = threading.Barrier(2), []

    def worker(profile, launcher, gpu):
        started.append(gpu)
        return SimpleNamespace(call=lose, stop=lambda: None)

    def lose(*_):
        both.wait(10)
        raise workers.WorkerLost

    monkeypatch.setattr(workers, "Worker", worker)
    with workers.Workers(None, "native", gpus=workers.visible_gpus(2)) as pool:
        list(pool.map(print, None, range(4)))
    assert Counter(started) == {"GPU-7": 2, "3": 2}


@pytest.mark.parametrize(
    "model", [{}, {"model": "convnet", "model_options": {"channels": [2], "dropout": 0.1}}]
)
def test_the_hooked_methods_run_under_exact_arithmetic(model):
    family = {"generator": "digits", "tasks": {"a": [0], "b": [1]}, "scenario": "class", "train_examples": 10}
    training = model | {"hidden": [4], "clip": 1.0, "optimizer": "adamw", "augment": ["flip", "shift"]}
    for method in ("derpp", "lwf", "si", "agem"):
        document = studies.tables(
            [method], ["a>b"], [0], training=training, **QUICK | {"families": {"f": family}}
        )
        experiment, attempts = studies.experiment_and_attempts(document)
        with tl.exact(), torch.no_grad():
            fold = studies.fold_of(experiment, attempts)
            assert (len(list(fold.boundaries())), fold.runs.failures) == (3, {})
