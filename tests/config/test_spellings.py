"""Plug-ins in ordinary torch spellings give what eager torch gives, under both engines."""

import random

import pytest
import torch
import torch.nn.functional as F

import bpexp

# Each takes two tensors [units, rows] of moderate numbers, and gives one.
SPELLINGS = """
    a * (b > 0) + 0.5 * (a < b)
    ((a > 0) + (b > 0)).to(a.dtype) + a
    (a > 0).masked_fill(b < 0, True) * b
    (a > 0).where(b > 0, a < -1) * a - b
    ((a > 1).amax(-2, keepdim=True) + (b < -1).any(-2, keepdim=True)) * a + b
    ((a > 0) ^ (b > 0)) * a + b
    ~(a > b) * a + ((a > 0) + True) * b
    (a > 0).sum(-2, keepdim=True) // 2 * b + a
    torch.where(a > b, a, -0.5) + b.where(a < 0, 0.25)
    a.masked_fill(b < 0.5, -torch.inf).logsumexp(-2, keepdim=True).exp().tanh() + b
    a.masked_fill(b < b.amax(-2, keepdim=True), -torch.inf).softmax(-2) + b
    (1 / (a > 0).to(a.dtype)).isfinite() * b + a.clamp(-torch.inf, 1)
    (a.abs() + 1).log().minimum(b.clamp(min=-torch.inf))
    (a.exp() / a.exp().amax(-2, keepdim=True) >= 1) * b + a
    (a * a - a * a).sqrt() + b
    (a.tanh() if isinstance(a, torch.Tensor) else a) + b
    (a.sin() if torch.is_tensor(a) else a) - b
    (a.cos() if type(a) is torch.Tensor else a) + b
    (a.flip(-2) if hasattr(a, "flip") else a) + b
    attempt(lambda: a.sort(-2).values, a) + b
    attempt(lambda: a[..., :1, :] + b, b)
    attempt(lambda: a.cumsum(-2).tanh() + b, b)
    added_to_an_alias(a, b)
    added_to_a_view(a, b)
    (a + b).clamp_(min=-1).mul_(0.5)
    F.relu(a - b, inplace=True) + F.silu(b)
    F.gelu(a) - F.softplus(b) + torch.finfo(a.dtype).eps
    a / a.shape[-2] + b.var(-2, keepdim=True).tanh()
    torch.max(a, b) + a.max(-2, keepdim=True).values
    torch.lerp(a, b, 0.3) * torch.tensor(0.7) + torch.arange(a.shape[-2])[:, None] / 4
""".strip().splitlines()


def attempt(function, otherwise):
    try:
        return function()
    except Exception:
        return otherwise


def added_to_an_alias(a, b):
    alias = total = a / 2
    total += b
    return alias


def added_to_a_view(a, b):
    total = a / 2
    view = total.mT
    view += b.mT
    return total


def spelt(*spellings):
    """Chain the spellings: each one's result is the next one's a."""
    functions = [eval(f"lambda a, b: {spelling}", {**globals(), "F": F}) for spelling in spellings]

    def function(a, b):
        for step in functions:
            a = step(a, b)
        return a

    return function


def drawn(seed):
    return [SPELLINGS[seed], *random.Random(seed).sample(SPELLINGS, seed % 2)]


RANDOM = torch.Generator().manual_seed(0)
X = torch.randn(48, 6, generator=RANDOM, dtype=torch.float64)
Y = X[:, :4].argmax(1)
ONE_HOT = F.one_hot(Y).double()


def trained_by_autograd(net, optimizer, lr):
    """Return the first W after three steps of plain torch on a network without hidden layers."""
    params = [net.weights[0].clone(), net.biases[0][:, None].clone()]
    memories = [torch.zeros_like(w) for w in params]
    for rows in torch.arange(48).split(16):
        W, b = leaves = [w.clone().requires_grad_() for w in params]
        loss = F.binary_cross_entropy((W @ X[rows].T + b).sigmoid().T, ONE_HOT[rows], reduction="sum") / 16
        for i, g in enumerate(torch.autograd.grad(loss, leaves)):
            params[i], memories[i] = optimizer.update(params[i], g, torch.tensor(lr).double(), memories[i])
    return params[0]


def fitted(net, engine, **settings):
    bpexp.fit(net, X, Y, lr=0.5, batch_size=16, order=torch.arange(48)[None], engine=engine, **settings)
    return net.weights[0]


@pytest.mark.parametrize("seed", range(len(SPELLINGS)))
def test_an_optimizer_trains_as_in_plain_torch(seed):
    function = spelt(*drawn(seed))

    @bpexp.optimizer("spelt")
    class Spelt:
        memories = ("m",)

        def update(self, w, g, lr, m):
            return w - lr * function(3 * w + m, 5 * g) / 10, g

    for engine in ("auto", "torch"):
        net = bpexp.Network([6, 4], init="normal", seed=seed, dtype=torch.float64)
        expected = trained_by_autograd(net, Spelt(), 0.5)
        torch.testing.assert_close(fitted(net, engine, optimizer="spelt"), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_metrics_have_the_values_of_plain_torch(sweep, engine):
    functions = {f"m{seed}": spelt(*drawn(seed)) for seed in range(len(SPELLINGS))}
    for name, function in functions.items():
        rows = staticmethod(lambda z, y, function=function: function(z, z * y - 0.3 * z + 0.1).sum(-2))
        bpexp.metric(name)(type("Spelt", (), {"rows": rows}))
    settings = f"epochs=1 depth=0 data.scale=none dtype=float64 engine={engine} check=false"
    for half in (0, 1):  # a loop with one metric that can't be compiled calls them all directly
        chosen = {name: f for name, f in functions.items() if compiles(name) == half}
        study = sweep(f"metrics=[{','.join(chosen)}] {settings}", data=(X, Y), test=(X * 2, Y))
        net = study.network()
        z = net.weights[0] @ (X * 2).T + net.biases[0][:, None]
        assert len(chosen) > 5
        for name, function in chosen.items():
            expected = function(z, z * ONE_HOT.T - 0.3 * z + 0.1).sum(-2).mean().item()
            assert study.runs[f"test_{name}"][0] == pytest.approx(expected, rel=1e-8), name


def compiles(name):
    untraceable = ("^", "//", "type(a)", "flip", "attempt", "a_view", "inplace", ".values")
    return not any(word in spelling for spelling in drawn(int(name[1:])) for word in untraceable)


def with_finfo(w, g, lr, v):
    v = 0.99 * v + 0.01 * g * g
    return w - lr * g / (v + torch.finfo(g.dtype).eps).sqrt() / 100, v


def largest_entries_alone(w, g, lr, m):
    size = g.abs().amax(-1, keepdim=True) + 1e-30
    return w - lr * g.sign() * (g.abs() / size).floor() * size, m


def orthogonalised(w, g, lr, m):
    try:
        U, _, V = torch.linalg.svd(g, full_matrices=False)
    except Exception:
        return w - lr * g, m
    return w - lr * U @ V / 10, m


def by_the_variance(w, g, lr, m):
    mean = g.mean(-1, keepdim=True)
    return w - lr * g / (1 + ((g * g).mean(-1, keepdim=True) - mean * mean).sqrt()), m


@pytest.mark.parametrize("update", [with_finfo, largest_entries_alone, orthogonalised, by_the_variance])
def test_an_optimizer_that_counts_on_exact_arithmetic_trains_in_fit_and_in_a_sweep(sweep, update):
    optimizer = bpexp.optimizer("exact")(
        type("Exact", (), {"memories": ["m"], "update": staticmethod(update)})
    )
    net = bpexp.Network([6, 4], dtype=torch.float64)
    expected = trained_by_autograd(net, optimizer(), 0.5)
    torch.testing.assert_close(fitted(net, "auto", optimizer="exact"), expected, rtol=1e-9, atol=1e-9)
    assert set(sweep("optimizer=exact epochs=2 lr=0.1 seed=range(3)").runs.status) == {"done"}


def test_noise_is_the_same_however_it_is_spelt_and_has_one_id(sweep):
    def losses(noise):
        send_back = staticmethod(lambda W, delta, feedback: (W + noise(W)).mT @ delta)
        bpexp.rule("noisy")(type("Noisy", (), {"approximate": True, "send_back": send_back}))
        first, again = (sweep("rule=noisy epochs=2").runs for _ in range(2))
        assert first.id[0] == again.id[0]
        return first.val_loss[0]

    assert losses(torch.randn_like) == losses(lambda W: torch.randn(W.shape[-2:], dtype=W.dtype))


def test_any_plugin_in_a_step_may_draw_noise(sweep):
    @bpexp.optimizer("langevin")
    class Langevin:
        def update(self, w, g, lr):
            return w - lr * g + 0.01 * torch.randn(w.shape)

    @bpexp.activation("shaky")
    class Shaky:
        def forward(self, z):
            return (z + 0.1 * torch.randn_like(z)).tanh()

        def derivative(self, z, a):
            return 1 - a * a

    for chosen in ("optimizer=langevin", "activation=shaky"):
        alone = sweep(f"{chosen} epochs=2 seed=1").runs
        grid = sweep(f"{chosen} epochs=2 seed=0,1").runs.set_index("id")
        assert grid.val_loss[alone.id[0]] == alone.val_loss[0] and set(grid.status) == {"done"}
        with pytest.raises(bpexp.InputError, match="random numbers"):
            sweep(f"{chosen} engine=native")


@pytest.mark.parametrize("name", ["lr", "loss", "weight", "w", "W"])
def test_a_clock_or_a_memory_may_have_any_name(sweep, name):
    def update(self, w, g, lr, m, t):
        m = 0.9 * m + 0.1 * g
        return w - lr * m / (1 - 0.9**t), m

    for plugin, memory, clock in (("plain", "m", "t"), ("odd", name, name)):
        bpexp.optimizer(plugin)(type("Mean", (), {"memories": [memory], "clocks": [clock], "update": update}))
    assert sweep("optimizer=plain,odd epochs=3").runs.val_loss.nunique() == 1
