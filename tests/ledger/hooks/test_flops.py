"""FLOPs against counts worked out by hand. A product of [n, k] by [k, m] costs 2nkm, and each of its gradients as much."""

import random
from contextlib import nullcontext, suppress
from unittest.mock import Mock

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import trainledger as tl
from trainledger.ledger.hooks import flop_rules, products
from trainledger.ledger.hooks.flops import UNSEEN_CHANGE
from trainledger.ledger.store.reader import Ledger

STEPS = 5  # Enough for counts to be reused.
B, T, D, V = 2, 8, 16, 32
TOKENS = B * T


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()  # While anything is compiled, no count is reused.
    torch.manual_seed(0)


def counts(run, *tags):
    """The FLOPs of each event of these kinds. Opening a database would take most of a test's time."""
    ledger = Ledger(run.recording.folder)
    return [flops for tag in tags for flops in ledger.table(tag).sort_by("seq")["flops"].to_pylist()]


@pytest.fixture
def flops(run):
    """Trains on `loss(step)`, and returns the run's FLOPs."""

    def count(model, loss, optimizer=None, steps=STEPS):
        optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.01)
        tl.watch(run, model.train(), optimizer)
        for step in range(steps):
            optimizer.zero_grad()
            loss(step).backward()
            optimizer.step()
        run.close()
        found = counts(run, "forward", "backward", "compute")
        return None if None in found else sum(found)

    return count


def mlp(*widths):
    return nn.Sequential(nn.Linear(*widths[:2]), nn.Tanh(), nn.Linear(*widths[1:]))


def next_token_loss(model):
    return lambda _: model(input_ids=(ids := torch.randint(V, (B, T))), labels=ids).loss


def decoder(kind, **options):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": V, "hidden_size": D, "intermediate_size": 24, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = getattr(transformers, f"{kind}Config")(**sizes, **heads, use_cache=False, **options)
    return getattr(transformers, f"{kind}ForCausalLM")(config)


# For one token: queries and outputs, keys and values at half the width, and scores and their weighting.
PROJECTIONS, ATTENTION, GATED, HEAD = 2 * D * (2 * D + D), 4 * T * D, 3 * 2 * D * 24, 2 * D * V


def test_gpt2(flops):
    transformers = pytest.importorskip("transformers")
    model = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(
            vocab_size=V, n_positions=T, n_embd=D, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
        )
    )
    assert flops(model, next_token_loss(model)) == STEPS * 3 * TOKENS * (2 * (24 * D * D + ATTENTION) + HEAD)


@pytest.mark.parametrize("kernel", ["eager", "sdpa"])
def test_llama_with_grouped_queries(flops, kernel):
    model = decoder("Llama", attn_implementation=kernel)
    expected = STEPS * 3 * TOKENS * (2 * (PROJECTIONS + ATTENTION + GATED) + HEAD)
    assert flops(model, next_token_loss(model)) == pytest.approx(expected, rel=0.001)


@pytest.mark.parametrize("kernel", ["eager", "grouped_mm"])
def test_mixture_of_experts(flops, kernel):
    model = decoder("Mixtral", num_local_experts=4, num_experts_per_tok=2, experts_implementation=kernel)
    expected = STEPS * 3 * TOKENS * (2 * (PROJECTIONS + ATTENTION + 2 * D * 4 + 2 * GATED) + HEAD)
    assert flops(model, next_token_loss(model)) == pytest.approx(expected, rel=0.001)


def test_lora(flops):
    peft = pytest.importorskip("peft")
    model = peft.get_peft_model(decoder("Llama"), peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"]))
    down, up = 2 * 2 * D * 2, 2 * 2 * (D + D // 2)
    forward = 2 * (PROJECTIONS + ATTENTION + GATED + down + up) + HEAD
    # Frozen weights pass a gradient on and take none. The first layer's input and keys need none at all.
    second = PROJECTIONS + 2 * ATTENTION + GATED + 2 * (down + up)
    first = 2 * D * D + 3 * ATTENTION // 2 + GATED + down + 2 * up
    expected = STEPS * TOKENS * (forward + HEAD + second + first)
    assert flops(model, next_token_loss(model)) == pytest.approx(expected, rel=0.001)


@pytest.mark.parametrize("reentrant", [True, False])
def test_activation_checkpointing_inside_the_model(flops, reentrant):
    class Model(nn.Sequential):
        def forward(self, x):
            return checkpoint(self[1], self[0](x), use_reentrant=reentrant)

    model = Model(nn.Linear(4, 5), nn.Sequential(nn.Linear(5, 6), nn.Tanh()))
    assert flops(model, lambda _: model(torch.randn(3, 4)).sum()) == STEPS * 2 * 3 * (2 * 20 + 4 * 30)


def test_mobilenet_block_and_a_transposed_convolution(flops):
    layers = [nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(8, 24, 1), nn.Conv2d(24, 24, 3, 2, 1, groups=24)]
    layers = [each for one in layers for each in (one, nn.BatchNorm2d(one.out_channels), nn.ReLU6())]
    model = nn.Sequential(*layers, nn.Conv2d(24, 8, 1), nn.ConvTranspose2d(8, 6, 2, 2, groups=2))
    stem, rest = 64 * 8 * 27, 64 * 24 * 8 + 16 * 24 * 9 + 16 * 8 * 24 + 16 * 8 * 3 * 4
    assert flops(model, lambda _: model(torch.randn(B, 3, 16, 16)).sum()) == STEPS * 2 * B * (
        2 * stem + 3 * rest
    )


KERNELS = {"fused": nullcontext, "exact": lambda: tl.exact()}
EXACT = pytest.param("exact", marks=pytest.mark.leaf)


def recurrent_flops(gates):
    """Two layers of 6 units in both directions. The input and the first state need no gradient."""
    first, second, state = (2 * 2 * gates * 6 * width for width in (4, 12, 6))
    return TOKENS * (2 * first + 3 * second + 2 * 3 * state) - B * 2 * state


@pytest.mark.parametrize("kernel", ["fused", "plain", EXACT])
@pytest.mark.parametrize("kind, gates", [(nn.LSTM, 4), (nn.GRU, 3)])
def test_a_recurrent_layer_costs_the_same_on_every_kernel(flops, monkeypatch, kind, gates, kernel):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", kernel != "plain")
    with KERNELS.get(kernel, nullcontext)():
        model = kind(4, 6, 2, bidirectional=True, batch_first=True)
        assert flops(model, lambda _: model(torch.randn(B, T, 4))[0].sum(), steps=2) == 2 * recurrent_flops(
            gates
        )


def test_cudnns_recurrent_kernel_has_that_cost_too():
    """No GPU is needed to give its rule the arguments that its schema lists."""
    weights = list(nn.LSTM(4, 6, 2, bidirectional=True).parameters())
    given = {"input": torch.ones(T, B, 4), "weight": weights, "weight_stride0": 4, "hx": torch.ones(4, B, 6)}
    total = 0
    for name in ("_cudnn_rnn", "_cudnn_rnn_backward"):
        schema = getattr(torch.ops.aten, name).default._schema
        arguments = [(given | {"bidirectional": True}).get(each.name) for each in schema.arguments]
        total += flop_rules.rule_for(f"aten::{name}")(None, *arguments)
    assert total == recurrent_flops(4)


@pytest.mark.parametrize("kernel", ["fused", "plain", EXACT, "autocast"])
def test_attention_costs_the_same_on_every_kernel_and_in_every_mode(run, kernel):
    others = {"plain": lambda: sdpa_kernel(SDPBackend.MATH), "autocast": lambda: torch.autocast("cpu")}
    with (KERNELS | others)[kernel]():
        model = nn.TransformerEncoderLayer(D, 2, 24, dropout=0.0, batch_first=True)
        tl.watch(run, model)
        x = torch.randn(B, T, D, requires_grad=True)
        for _ in range(3):
            model(x).sum().backward()
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                model.eval()(x.detach())
    run.close()
    forward = TOKENS * (8 * D * D + ATTENTION + 4 * D * 24)
    assert counts(run, "forward") == [forward] * 5
    assert counts(run, "backward") == [2 * forward] * 3


def test_gan_with_five_critic_steps_and_a_lazy_gradient_penalty(run, ask):
    generator, critic = mlp(3, 5, 4), mlp(4, 6, 1)
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.01) for each in (generator, critic)]
    for each in zip((generator, critic), optimizers, strict=True):
        tl.watch(run, *each)
    for step in range(10):
        with torch.no_grad():
            fake = generator(torch.randn(8, 3))
        loss = critic(fake).mean() - critic(torch.randn(8, 4)).mean()
        if step % 4 == 3:
            (slope,) = torch.autograd.grad(critic(fake.requires_grad_()).sum(), fake, create_graph=True)
            loss = loss + slope.square().sum()
        loss.backward(inputs=list(critic.parameters()))
        optimizers[1].step()
        if step % 5 == 4:
            critic(generator(torch.randn(8, 3))).sum().backward()
            optimizers[0].step()
    run.close()
    g1, g2, c1, c2 = (2 * 8 * each for each in (15, 20, 24, 6))
    critic_step, generator_step = g1 + g2 + 2 * (2 * c1 + 3 * c2), 2 * g1 + 3 * (g2 + c1 + c2)
    # A pass and its slope. The slope's first product has two gradients, its second one, and tanh's input one.
    penalty = 2 * (c1 + c2) + 2 * c1 + c2 + c1
    assert ask("select flops from budget") == [(10 * critic_step + 2 * generator_step + 2 * penalty,)]


def test_distillation_from_a_teacher_that_is_not_watched(flops):
    student, teacher = mlp(4, 5, 3), mlp(4, 50, 3)

    def loss(_):
        x = torch.randn(8, 4)
        with torch.no_grad():
            target = teacher(x)
        return (student(x) @ target.T).square().mean()

    assert flops(student, loss) == STEPS * 2 * 8 * (2 * 20 + 3 * 15 + 350 + 2 * 3 * 8)


def test_muon(flops):
    model = nn.Linear(16, 8, bias=False)
    iteration = 2 * 8 * 16 * 8 + 2 * 8**3 + 2 * 8 * 8 * 16
    found = flops(model, lambda _: model(torch.randn(4, 16)).sum(), torch.optim.Muon(model.parameters()))
    assert found == STEPS * (2 * 2 * 4 * 16 * 8 + 5 * iteration)


class Shampoo(torch.optim.Optimizer):
    """It works its preconditioners out again at every third step."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            state, slope = self.state[weight], weight.grad
            for side, square in (("left", slope @ slope.T), ("right", slope.T @ slope)):
                state[side] = state.get(side, torch.eye(len(square))) + square
                if state.get("steps", 0) % 3 == 0:
                    values, vectors = torch.linalg.eigh(state[side])
                    state[f"{side} root"] = vectors * values**-0.25 @ vectors.T
            weight -= 0.01 * state["left root"] @ slope @ state["right root"]
            state["steps"] = state.get("steps", 0) + 1


def test_shampoo(flops):
    model = nn.Linear(6, 4, bias=False)
    each_step, roots = 2 * 2 * 8 * 24 + 2 * 2 * 24 * (4 + 6), (9 + 2) * (4**3 + 6**3)
    found = flops(model, lambda _: model(torch.randn(8, 6)).sum(), Shampoo(model.parameters()), steps=7)
    assert found == 7 * each_step + 3 * roots


SETTINGS = {"depth": 1}


class Varying(nn.Linear):
    """Applies its layer to as many rows as `choose` says, and keeps count of them."""

    def __init__(self, choose):
        super().__init__(4, 4, bias=False)
        self.depth, self.choose, self.count = 1, choose, [].append

    def forward(self, x):
        for _ in range(SETTINGS["depth"]):
            rows = self.choose(self, x)
            self.count(len(rows))
            result = super().forward(rows)
        return result


CHOICES = {
    "mask": lambda _, x: x[x[:, 0] > 0],
    "item": lambda _, x: x[: int((x[:, 0] > 0).sum())],
    "tolist": lambda _, x: x[: sum((x[:, 0] > 0).tolist())],
    "numpy": lambda _, x: x[: (x.numpy()[:, 0] > 0).sum()],
    "draw": lambda _, x: x[: random.randrange(16)],
    "attribute": lambda model, x: x[: model.depth],
    "global": lambda _, x: x,
}


@pytest.mark.parametrize("choice", CHOICES)
def test_work_that_varies_is_followed_from_step_to_step(run, monkeypatch, choice):
    model = Varying(CHOICES[choice])
    tl.watch(run, model, optimizer := torch.optim.SGD(model.parameters(), lr=0.01))
    rows, expected = model.count.__self__, []
    for step in range(9):
        if choice == "attribute" and step % 4 == 3:
            model.depth += 1
        monkeypatch.setitem(SETTINGS, "depth", 1 + (choice == "global" and step > 4))
        model(torch.randn(16, 4)).sum().backward()
        optimizer.step()
        expected.append((2 * 16 * sum(rows), 2 * 16 * rows[-1]))
        rows.clear()
    run.close()
    assert len(set(expected)) > 1
    assert list(zip(counts(run, "forward"), counts(run, "backward"), strict=True)) == expected


def test_a_change_that_nothing_announced_gives_no_count(flops, ask):
    depths = iter([1, 1, 1, 2, 1])

    class Model(nn.Linear):
        def forward(self, x):
            return sum(F.linear(x, self.weight) for _ in range(next(depths)))

    model = Model(4, 4)
    with pytest.warns(UserWarning, match="has no count of FLOPs"):
        assert flops(model, lambda _: model(torch.randn(3, 4)).sum()) is None
    assert ask("select operator, first_step from uncounted_operators") == [(UNSEEN_CHANGE, 3)]


def test_a_step_that_repeats_takes_no_product_through_python(flops, monkeypatch):
    charged, steps, charge = [], [], products._charge
    monkeypatch.setattr(products, "_charge", lambda *given: (charged.append(steps[-1]), charge(*given)))
    model = mlp(4, 5, 3)
    found = flops(model, lambda step: steps.append(step) or model(torch.randn(8, 4)).sum())
    assert (found, set(charged)) == (STEPS * 2 * 8 * (2 * 20 + 3 * 15), {0, 1})


def test_work_outside_the_call_accumulation_and_per_example_gradients(run, ask):
    model = mlp(4, 5, 3)
    tl.watch(run, model, optimizer := torch.optim.SGD(model.parameters(), lr=0.01))
    for _ in range(4):
        model(torch.randn(8, 4)).sum().backward()
    optimizer.step()
    run.log({"trained": 1})
    with torch.inference_mode():
        model[0].forward(torch.randn(7, 4))
    run.log({"encoded": 1})
    slope = torch.func.grad(lambda weight, x: (x @ weight).sum())
    torch.vmap(slope, (None, 0))(torch.ones(4, 5), torch.ones(6, 2, 4))
    run.log({"sloped": 1})
    run.close()
    trained = 4 * 2 * 8 * (2 * 20 + 3 * 15)
    assert ask("select flops from curves order by seq") == [
        (trained,),
        (trained + 280,),
        (trained + 280 + 960,),
    ]


def test_an_unknown_product_is_named_until_it_is_given_a_formula(tmp_path, ask):
    @torch.library.custom_op("counting_test::mix", mutates_args=())
    def mix(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(left.numpy() @ right.numpy())

    def job(name):
        with tl.start_run(tmp_path / "runs", run_id=name) as run:
            tl.watch(run, model := nn.Linear(4, 2))
            model(mix(torch.ones(3, 4), torch.ones(4, 4)))
            run.log({"loss": 1})

    with pytest.warns(UserWarning, match="the cost of counting_test::mix is not known"):
        job("first")
    torch.utils.flop_counter.register_flop_formula(torch.ops.counting_test.mix)(lambda *_, **__: 96)
    job("second")
    for view in ("budget", "budget_own", "curves"):
        assert ask(f"select flops from {view} order by run_id") == [(None,), (96 + 48,)]
    assert ask("from uncounted_operators") == [("first", "counting_test::mix", 0)]


def test_a_compiled_model_is_counted_and_compiled_once(flops):
    model, graphs = mlp(4, 5, 3), []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    compiled = torch.compile(model, backend=backend, fullgraph=True)
    assert flops(compiled, lambda _: compiled(torch.randn(8, 4)).sum()) == STEPS * 2 * 8 * (2 * 20 + 3 * 15)
    assert len(graphs) == 1


def test_counting_changes_no_bit_of_operators_that_a_dispatch_mode_would_change(run):
    class Spectral(nn.Linear):
        def forward(self, x):
            return torch.linalg.svdvals(super().forward(x).detach()) * super().forward(x).prod()

    ends = []
    for watched in (False, True):
        torch.manual_seed(0)
        model = Spectral(30, 30)
        if watched:
            tl.watch(run, model)
        (values := model(torch.randn(40, 30))).sum().backward()
        ends.append((values, model.weight.grad))
    assert all(map(torch.equal, *ends))


@pytest.mark.leaf
def test_a_resumed_job_records_the_counts_of_the_unbroken_one(tmp_path, ask):
    def job(name, stop_at=None):
        torch.manual_seed(0)
        model, teacher = nn.Linear(6, 4, bias=False), nn.Linear(6, 4)
        optimizer = Shampoo(model.parameters())
        with tl.start_run(tmp_path / "runs", run_id=name, resume=True) as run:
            watched = tl.watch(run, model, optimizer, keep_every=4)
            for x in watched.batches(torch.randn(10, 8, 6) @ torch.eye(6)):
                if watched.step == stop_at:
                    run.close("terminated")
                    break
                optimizer.zero_grad()
                (model(x) - teacher(x)).square().mean().backward()
                optimizer.step()
                run.log({"step": watched.step})

    job("whole")
    job("broken", stop_at=6)
    job("broken")
    whole, broken = (
        ask(f"select step, flops from curves where run_id = '{name}' order by step")
        for name in ("whole", "broken")
    )
    assert whole == broken and len(set(whole)) == 10


def test_counting_goes_on_after_an_interrupt_in_a_call(run):
    class Stopped(nn.Linear):
        def forward(self, x):
            interrupt()
            return super().forward(x)

    interrupt = Mock(side_effect=[None, None, KeyboardInterrupt, None, None])
    tl.watch(run, model := Stopped(4, 2))
    for rows in (3, 3, 3, 5, 3):
        with suppress(KeyboardInterrupt):
            model(torch.ones(rows, 4))
    run.close()
    assert counts(run, "forward") == [16 * rows for rows in (3, 3, 5, 3)]


def test_generation_pays_for_each_token_and_its_growing_cache(run, ask):
    tl.watch(run, model := decoder("Llama").eval())
    model.generate(torch.ones(1, 1, dtype=torch.long), min_new_tokens=6, max_new_tokens=6, use_cache=True)
    run.close()
    expected = sum(2 * (PROJECTIONS + 4 * seen * D + GATED) + HEAD for seen in range(1, 7))
    assert ask("select flops::double from budget") == [(pytest.approx(expected, rel=0.001),)]


def test_a_product_in_a_generated_kernel_gives_no_count(flops, ask, monkeypatch, tmp_path):
    """Compiling one takes a minute, so only its source is put where Inductor keeps what it has loaded."""
    (source := tmp_path / "generated.py").write_text("def triton_tem_fused_mm_0(): ...")
    monkeypatch.setattr("torch._inductor.codecache.PyCodeCache.modules", [Mock(__file__=str(source))])
    monkeypatch.setattr(products, "_generated_files", {})
    model = torch.compile(nn.Linear(4, 2), backend="eager")
    with pytest.warns(UserWarning, match="a kernel that torch.compile generated"):
        assert flops(model, lambda _: model(torch.ones(3, 4)).sum(), steps=1) is None
