import contextlib
import copy
import gc
import hashlib
import io
import math
import pickle
import struct
import weakref

import pytest
import torch
import xxhash
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

import trainledger as tl
from trainledger.ledger.encoding import keyed
from trainledger.ledger.hooks.digests import DeviceDigest, digest_of
from trainledger.ledger.messages.errors import BadInput

X = torch.arange(96.0).reshape(24, 4).cos()
COUNTS = "select n_data, n_forward, n_backward, n_updates from budget"


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Dropout(0.3), nn.Linear(5, 2))


def sgd(model, **options):
    return torch.optim.SGD(model.parameters(), lr=0.1, **options)


def train(model, optimizer, batches):
    for x in batches:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()


def test_accumulation_is_one_update_and_evaluation_is_counted_apart(run, ask):
    model = network()
    optimizer = sgd(model)
    handle = tl.watch(run, model, optimizer)
    for index, x in enumerate(X.split(7)):
        handle.task = "ab"[index // 2]
        model(x).sum().backward()
        if index % 2:
            optimizer.step()
    with torch.no_grad():
        model(X[:5])
    model.eval()(X[:6])
    run.close()
    assert ask(COUNTS) == [(24, 35, 24, 2)]
    assert ask("select task, step, examples from exposures order by seq") == [
        ("a", 0, 7), ("a", 0, 7), ("b", 1, 7), ("b", 1, 3)
    ]  # fmt: skip
    assert ask("select sum(examples) from forwards where purpose = 'evaluation'") == [(11,)]
    assert ask("select distinct task, purpose, step from backwards order by 1") == [
        ("a", "train", 0), ("b", "train", 1)
    ]  # fmt: skip


def test_training_keeps_its_bits_and_its_random_numbers(run):
    ends = []
    for watched in (False, True):
        model = network()
        optimizer = torch.optim.Adam(model.parameters())
        if watched:
            tl.watch(run, model, optimizer, checkpoint_every=1)
        train(model, optimizer, X.split(6))
        ends.append([*model.state_dict().values(), torch.get_rng_state()])
    assert all(map(torch.equal, *ends))


@pytest.mark.parametrize("fused", [False, True])
def test_a_step_that_the_scaler_skips(run, ask, fused):
    model, unwrapped = nn.Linear(4, 2), torch.amp.GradScaler.step
    optimizer, scaler = sgd(model, fused=fused), torch.amp.GradScaler("cpu")
    unchanged = []
    with tl.watch(run, model, optimizer):
        for factor in (1, float("inf"), 1, float("inf")):
            before = model.weight.clone()
            optimizer.zero_grad()
            scaler.scale(model(X).mean() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            unchanged.append(torch.equal(before, model.weight))
    run.commit()
    assert unchanged == [False, True, False, True]
    assert ask("select step, skipped from updates order by seq") == list(enumerate(unchanged))
    assert torch.amp.GradScaler.step is unwrapped


def test_a_closure_presents_its_batch_once(run, ask):
    model, calls = nn.Linear(4, 2), []
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=4)

    def closure():
        optimizer.zero_grad()
        calls.append(loss := (model(X) - 1).square().mean())
        loss.backward()
        return loss

    tl.watch(run, model, optimizer)
    optimizer.step(closure)
    optimizer.step(closure)
    run.close()
    assert len(calls) > 2
    assert ask(COUNTS) == [(48, 24 * len(calls), 24 * len(calls), 2)]


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.one, self.other = nn.Linear(4, 2), nn.Linear(4, 3)

    def forward(self, scale, batch):
        return {"one": self.one(batch["x"][0]), "other": [self.other(batch["x"][0]) * scale]}


@pytest.mark.parametrize("batch_size, examples", [(None, 6), (lambda _, batch: batch["x"][0].size(1), 4)])
def test_nested_arguments_several_outputs_and_several_optimizers(run, ask, batch_size, examples):
    model = TwoHeads()
    optimizers = [sgd(model.one), sgd(model.other)]
    tl.watch(run, model, optimizers, batch_size=batch_size)
    output = model(torch.tensor(2.0), batch={"x": [X.reshape(6, 4, 4)]})
    (output["one"].mul_(2).sum() + output["other"][0].sum()).backward()
    for optimizer in optimizers:
        optimizer.step()
    run.close()
    assert ask(COUNTS) == [(examples, examples, examples, 2)]
    assert ask("select module from updates order by seq") == [("optimizer0",), ("optimizer1",)]


@pytest.mark.parametrize("dtype, width", [(torch.bfloat16, 2), (torch.float64, 8)])
def test_bytes_follow_the_written_rule(run, ask, dtype, width):
    model = nn.Linear(4, 2).to(dtype)
    model.bias.requires_grad_(False)
    optimizer = sgd(model, momentum=0.9)
    tl.watch(run, model, optimizer)
    train(model, optimizer, X.to(dtype).split(8))
    run.close()
    weights, trained, momentum, inputs, outputs = 10, 8, 8, 32, 16
    read = (weights + inputs) + weights + (2 * trained + momentum)
    written = outputs + trained + (trained + momentum)
    peak = weights + trained + momentum + inputs + outputs
    assert ask("select bytes_read, bytes_written, bytes_peak from budget") == [
        (3 * read * width, 3 * written * width, peak * width)
    ]


def test_states_are_digested_at_the_start_each_interval_and_the_end(run, ask):
    model = nn.Linear(4, 2)
    optimizer = sgd(model)
    tl.watch(run, model, optimizer, checkpoint_every=3)
    train(model, optimizer, X.split(3))
    run.close()
    bias = hashlib.sha256(b"float32 [2]\n" + model.bias.detach().numpy().tobytes()).hexdigest()
    weight = hashlib.sha256(b"float32 [2, 4]\n" + model.weight.detach().numpy().tobytes()).hexdigest()
    assert ask("select step from checkpoints where part = 'bias' order by seq") == [(0,), (3,), (6,), (8,)]
    assert ask("select digest, step from final_states") == [
        (hashlib.sha256(f"bias {bias}\nweight {weight}\n".encode()).hexdigest(), 8)
    ]


def test_digests_date_a_change_of_data_or_of_arithmetic(tmp_path, ask):
    for name, loader_seed, nudged_step in [("first", 0, None), ("data", 1, None), ("arithmetic", 0, 2)]:
        model = network()
        optimizer = sgd(model)
        with tl.start_run(tmp_path / "runs", run_id=name) as run:
            tl.watch(run, model, optimizer)
            loader = DataLoader(X, 6, shuffle=True, generator=torch.Generator().manual_seed(loader_seed))
            for step, x in enumerate(loader):
                if step == nudged_step:
                    model[3].bias.data += 1e-6
                train(model, optimizer, [x])
    assert ask("""select b.run_id, min(step) from exposures a join exposures b using (step)
        where a.run_id = 'first' and a.data_digest != b.data_digest group by all""") == [("data", 0)]
    assert ask("""select b.run_id, min(step) from watch.output a join watch.output b using (step)
        where a.run_id = 'first' and a.digest != b.digest group by all order by 1""") == [
        ("arithmetic", 2), ("data", 0)
    ]  # fmt: skip


def test_a_digest_follows_values_shape_and_type_but_not_layout():
    assert digest_of([X.T.contiguous().T]) == digest_of([X])
    others = [[X], [X.reshape(4, 24)], [X.view(torch.int32)], [X.flip(0)], [X, X], [X.to_sparse()], [X[0, 0]]]
    images = torch.arange(3.0 * 201 * 65).cos().view(3, 201, 65)
    others += [[images], [-images], [images.flip(0)], [images.flip(2)], [images.roll(2, 2)]]
    assert len(set(map(digest_of, others))) == len(others)


@pytest.mark.parametrize("values", [0, 1, 7, 32_768, 32_769, 70_001])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8, torch.bool, torch.int64])
def test_a_device_folds_a_batch_to_the_digest_that_the_cpu_gives(values, dtype):
    batch = (torch.arange(values + 1.0).cos() * 99 + 99).to(dtype)[1:]
    on_device = DeviceDigest([batch, X])
    assert on_device.text([words.tolist() for words in on_device.words]) == digest_of([batch, X])


def test_a_large_batch_is_folded_by_the_written_rule():
    batch = torch.arange(40_000.0).cos()
    data, keys = batch.numpy().tobytes(), [key | 1 for key in keyed.bits("batch", 0, "fold", 1024).tolist()]
    rows = [struct.unpack_from("<1024Q", data, 8192 * row) for row in range(len(data) // 8192)]
    sums = b"".join(struct.pack("<Q", sum(map(int.__mul__, row, keys)) % 2**64) for row in rows)
    seed = xxhash.xxh3_64_intdigest(b"float32 [40000]\n")
    assert digest_of([batch]) == "xxh3:" + xxhash.xxh3_64_hexdigest(sums + data[8192 * len(rows) :], seed)


@pytest.mark.leaf
def test_with_tensors_on_a_device_a_step_reads_no_value_and_records_the_same(tmp_path, monkeypatch):
    """No GPU is at hand, so the CPU's tensors are treated as a device's, and every way to read one is watched."""
    reads = []

    class Reads(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in ("item", "tolist", "numpy", "cpu", "__int__", "__bool__", "__float__"):
                reads.append(function.__name__)
            return function(*args, **kwargs or {})

    def job(run_id):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(9, 2, padding_idx=0), nn.Linear(2, 1))
        optimizer, scaler = sgd(model, fused=True), torch.amp.GradScaler("cpu")
        with tl.start_run(tmp_path, run_id=run_id) as run:
            tl.watch(run, model, optimizer)
            for step, ids in enumerate(torch.randint(9, (3, 200, 100))):
                with Reads() if step else contextlib.nullcontext():
                    scaler.scale(model(ids).mean() * (1, math.inf, 1)[step]).backward()
                    scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()

    job("host")
    assert reads
    reads.clear()
    for module in ("hooks.digests", "hooks.work_counter", "hooks.tensors"):
        monkeypatch.setattr(f"trainledger.ledger.{module}.is_on_device", torch.is_tensor)
    job("device")
    assert (reads, tl.diff(tmp_path, "host", "device")) == ([], None)


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpointed_model_trains_and_recomputes(run, ask, reentrant):
    model = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 2))
    tl.watch(run, model, optimizer := sgd(model))
    checkpoint(model, X.clone().requires_grad_(), use_reentrant=reentrant).sum().backward()
    optimizer.step()
    run.close()
    products = 2 * 24 * (4 * 5 + 5 * 2)
    assert ask("select purpose, examples, flops from forwards order by seq") == [
        ("train", 24, products),
        ("recompute", 24, products if reentrant else 2 * 24 * 4 * 5),  # It stops once it has enough.
    ]
    assert ask("select purpose, examples, flops from backwards") == [("train", 24, 2 * products)]
    assert ask(COUNTS) == [(24, 48, 24, 1)]


class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.mix = nn.Embedding(9, 8, padding_idx=0), nn.Conv1d(8, 8, 3, padding=1)
        self.attend, self.head = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), nn.Linear(8, 9)

    def forward(self, input_ids, attention_mask=None):
        return self.head(self.attend(self.mix(self.embedding(input_ids).mT).mT))


@pytest.mark.parametrize("masked", [False, True])
def test_tokens_and_flops_agree_with_counting_every_step_when_shapes_vary(run, ask, masked):
    lengths, totals = [[3, 5], [2, 9, 4], [5, 1], [7], [2, 9, 9], [5, 5]], []
    for watched in (True, False):
        torch.manual_seed(0)
        model = Words()
        optimizer = sgd(model)
        with tl.watch(run, model, optimizer) if watched else FlopCounterMode(display=False) as counter:
            for step, own in enumerate(lengths):
                model.embedding.weight.requires_grad_(step < 4)
                model.mix.requires_grad_(step < 4)
                mask = torch.arange(max(own)) < torch.tensor(own)[:, None]
                arguments = {"input_ids": mask.long() + masked, "attention_mask": mask if masked else None}
                model.train()(**arguments).sum().backward()
                optimizer.step()
        totals.append(counter)
    run.close()
    assert ask("select n_tokens, flops from budget") == [
        (sum(map(sum, lengths)), totals[1].get_total_flops())
    ]


class Looped(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.layer = nn.Embedding(9, 4), nn.Linear(4, 4)

    def forward(self, words, attention_mask=None, loops=1, step=0):
        return sum(self.layer(self.embedding(words)) for _ in range(loops))


def test_arguments_given_by_place_or_as_numbers_count(run, ask):
    model, words = Looped(), torch.tensor([[1, 2, 0], [3, 0, 0]])
    calls = [(words != 0, 1), (words != 0, 5), (torch.ones(3, 3).tril(), 1), *[(words != 0, 5)] * 5]
    with tl.watch(run, model):
        for step, (mask, loops) in enumerate(calls):
            model(words, mask, loops, step=step)
    run.close()
    assert ask("select list(tokens order by seq) from exposures") == [([3, 3, 6, 3, 3, 3, 3, 3],)]
    assert ask("select flops from forwards order by seq") == [(2 * 6 * 4 * 4 * n,) for _, n in calls]


def test_flops_are_the_same_in_inference_mode(run, ask):
    model = network().eval()
    for mode in (torch.no_grad, torch.inference_mode):
        with tl.watch(run, model), mode():
            model(X)
    run.close()
    assert ask("select flops from forwards") == [(2 * 24 * (4 * 5 + 5 * 2),)] * 2


def test_copies_are_not_counted_and_load_without_this_package(run, ask):
    model = network()
    optimizer = sgd(model)
    tl.watch(run, model, optimizer)
    pickled = pickle.dumps((model, optimizer))
    train(model, optimizer, [X, X])
    torch.save(model, saved := io.BytesIO())
    saved.seek(0)
    for twin in (copy.deepcopy(model), pickle.loads(pickled)[0], torch.load(saved, weights_only=False)):
        train(twin, sgd(twin), [X])
    run.close()
    assert b"ledger" not in pickled
    assert ask(COUNTS) == [(48, 48, 48, 2)]
    assert not (model._forward_hooks or model._forward_pre_hooks)


def test_no_graph_is_kept_alive(run):
    model = network()
    tl.watch(run, model, sgd(model))
    gc.disable()
    try:
        for _ in range(2):
            x = X.clone()
            reference = weakref.ref(x)
            model(x)
            del x
            assert reference() is None
    finally:
        gc.enable()


def test_a_compiled_model_is_counted(run, ask):
    model = nn.Sequential(nn.Linear(4, 2))
    optimizer = sgd(model)
    tl.watch(run, model, optimizer)
    train(torch.compile(model, backend="eager"), optimizer, X.split(8))
    run.close()
    assert ask(COUNTS) == [(24, 24, 24, 3)]


def test_a_resumed_run_goes_on_counting_steps(tmp_path, ask):
    for resume_from in (None, 3):
        model = network()
        with tl.start_run(tmp_path / "runs", run_id="job", resume_from=resume_from) as run:
            tl.watch(run, model, optimizer := sgd(model))
            train(model, optimizer, X.split(6))
    assert ask("select n_updates from budget") == [(8,)]
    assert ask("select n_updates, step from budget_lineage join final_states using (run_id)") == [(7, 7)]


def test_mistakes_are_named(run):
    model = network()
    optimizer = sgd(model)
    with pytest.raises(BadInput, match=r"model must be .* found SGD"):
        tl.watch(run, optimizer, model)
    with pytest.raises(BadInput, match="checkpoint_every"):
        tl.watch(run, model, optimizer, checkpoint_every=0)
    with pytest.raises(BadInput, match="a scripted model"):
        tl.watch(run, torch.jit.script(model), optimizer)
    handle = tl.watch(run, model, optimizer)
    with pytest.raises(BadInput, match="task"):
        handle.task = 3
    with pytest.raises(BadInput, match="example_ids"):
        handle.example_ids(["a"])
    handle.example_ids(range(3))
    with pytest.raises(BadInput, match="3 example ids were given for 24"):
        model(X)
    with pytest.warns(UserWarning, match="no training batch"):
        optimizer.step()
