"""Each built-in part once more, as torch has it: for the checks to differentiate, and for `to_torch`.

A new part needs an entry here, and nothing else besides its own file. No entry shares code with its part,
and none holds a derivative. Nothing here takes part in training.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bpexp.backprop import activations, convolution, layers, passes
from bpexp.backprop.model import Model
from bpexp.backprop.parts import ROWS, UNITS, Parameters, Tensors
from bpexp.backprop.plugins import PLUGINS
from bpexp.backprop.structure import Slot, is_built_in

Settings = Mapping[str, Any]
"""A part's settings, as numbers or as [runs, 1, 1] tensors."""


def settings_of(part: Any, values: Settings) -> Settings:
    """Return a built-in part's settings, with the defaults of those that `values` lacks."""
    settings = {}
    for key, declared in part.settings.items():
        settings[key] = declared.default if values.get(key) is None else values[key]
    return settings


class Elementwise(nn.Module):
    """An activation that `torch.nn` has no module for."""

    def __init__(self, function: Callable[..., Tensor], *settings: Any) -> None:
        super().__init__()
        self.function = function
        self.settings = settings

    def forward(self, z: Tensor) -> Tensor:
        return self.function(z, *self.settings)


def _sloped_sigmoid(z: Tensor, slope: Any) -> Tensor:
    return torch.sigmoid(slope * z)


def _threshold(z: Tensor, slope: Any) -> Tensor:
    """Return a step, which autograd takes for a sigmoid."""
    smooth = _sloped_sigmoid(z, slope)
    return (z > 0) + (smooth - smooth.detach())


def _leak_by_run(z: Tensor, leak: Tensor) -> Tensor:
    return F.prelu(z[None], leak.flatten())[0]  # prelu takes a slope for each index of the second axis


def _sigmoid(settings: Settings) -> nn.Module:
    slope = settings["slope"]
    return Elementwise(_sloped_sigmoid, slope) if isinstance(slope, Tensor) or slope != 1 else nn.Sigmoid()


def _leaky_relu(settings: Settings) -> nn.Module:
    leak = settings["leak"]
    return Elementwise(_leak_by_run, leak) if isinstance(leak, Tensor) else nn.LeakyReLU(leak)


ACTIVATIONS: dict[str, Callable[[Settings], nn.Module]] = {
    "sigmoid": _sigmoid,
    "tanh": lambda settings: nn.Tanh(),
    "relu": lambda settings: nn.ReLU(),
    "leaky_relu": _leaky_relu,
    "threshold": lambda settings: Elementwise(_threshold, settings["slope"]),
    "identity": lambda settings: nn.Identity(),
}

# Each takes the axis of the units.
OUTPUTS: dict[str, Callable[[int], nn.Module]] = {
    "sigmoid": lambda axis: nn.Sigmoid(),
    "softmax": lambda axis: nn.Softmax(axis),
    "linear": lambda axis: nn.Identity(),
}


def _cross_entropy(z: Tensor, y: Tensor, output: str, units: Callable[[Tensor], Tensor]) -> Tensor:
    if output == "softmax":
        return -y * F.log_softmax(z, UNITS)
    return F.binary_cross_entropy_with_logits(z, y, reduction="none")


def _squared_error(z: Tensor, y: Tensor, output: str, units: Callable[[Tensor], Tensor]) -> Tensor:
    return F.mse_loss(units(z), y, reduction="none") / 2


# Each takes zᴸ, y, and the output units by name and as a function. It returns each unit's term.
LOSSES = {"cross_entropy": _cross_entropy, "squared_error": _squared_error}

# The class in torch.optim, and its keywords. They are named, not imported: that takes a second.
OPTIMIZERS: dict[str, Callable[[Settings], tuple[str, dict[str, Any]]]] = {
    "sgd": lambda s: ("SGD", {}),
    "momentum": lambda s: ("SGD", {"momentum": s["momentum"]}),
    "nesterov": lambda s: ("SGD", {"momentum": s["momentum"], "nesterov": s["momentum"] > 0}),
    "rmsprop": lambda s: ("RMSprop", {"alpha": s["beta2"], "eps": s["eps"]}),
    "adam": lambda s: ("Adam", {"betas": (s["beta1"], s["beta2"]), "eps": s["eps"]}),
    "adamw": lambda s: ("AdamW", {"betas": (s["beta1"], s["beta2"]), "eps": s["eps"]}),
}

# The class in torch.optim.lr_scheduler, and its keywords for a run of so many epochs.
SCHEDULES: dict[str, Callable[[Settings, int], tuple[str, dict[str, Any]]]] = {
    "constant": lambda s, epochs: ("ConstantLR", {"factor": 1}),
    "step": lambda s, epochs: ("StepLR", {"step_size": s["lr_step"], "gamma": s["lr_decay"]}),
    "exponential": lambda s, epochs: ("ExponentialLR", {"gamma": s["lr_decay"]}),
    "inverse_time": lambda s, epochs: ("LambdaLR", {"lr_lambda": lambda i: 1 / (1 + s["lr_decay"] * i)}),
    "cosine": lambda s, epochs: ("CosineAnnealingLR", {"T_max": epochs}),
}


def mup_factor(units: int | None, inputs: int | None, adaptive: bool) -> float:
    """Return μP's factor on a tensor's rate. Each side is a hidden width, or None if the data fix it."""
    factor = 32 / inputs if inputs else 1
    return factor * units / 32 if units and not adaptive else factor


class TorchLayer:
    """A layer in torch's own operations. `forward` and `remember` take a stack: a is [runs, units, rows]."""

    def __init__(self, slot: Slot, values: Settings) -> None:
        self.slot = slot
        self.layer = slot.layer
        self.values = values

    def forward(self, p: Parameters, a: Tensor) -> Tensor:
        """Return the layer's output in training."""
        raise NotImplementedError

    def remember(self, p: Parameters, a: Tensor) -> Tensors:
        """Return its running statistics after this batch."""
        return {}

    def module(self, p: Tensors) -> nn.Module:
        """Return it as a module with a copy of one network's tensors, which takes [rows, units]."""
        raise NotImplementedError


class Dense(TorchLayer):
    def forward(self, p: Parameters, a: Tensor) -> Tensor:
        return torch.baddbmm(p.b, p.W, a) if self.layer.bias else torch.bmm(p.W, a)

    def module(self, p: Tensors) -> nn.Module:
        units, inputs = p["W"].shape
        return _loaded(
            nn.Linear(inputs, units, self.layer.bias, device="meta"), weight=p["W"], bias=p.get("b")
        )


class Conv(Dense):
    def forward(self, p: Parameters, a: Tensor) -> Tensor:
        """Take each run for one group of channels."""
        runs, _, rows = a.shape
        channels, *sides = self.slot.input_shape
        images = a.permute(2, 0, 1).reshape(rows, runs * channels, *sides)
        weight = p.W.reshape(-1, channels, *[self.layer.kernel] * len(sides))
        bias = p.b.flatten() if self.layer.bias else None
        convolve = F.conv1d if len(sides) == 1 else F.conv2d
        padded = F.pad(images, self._padding() * len(sides))
        z = convolve(padded, weight, bias, self.layer.stride, groups=runs)
        return z.reshape(rows, runs, -1).permute(1, 2, 0)

    def module(self, p: Tensors) -> nn.Module:
        channels, *sides = self.slot.input_shape
        layer = self.layer
        before, after = self._padding()
        kind = nn.Conv1d if len(sides) == 1 else nn.Conv2d
        conv = kind(
            channels, layer.channels, layer.kernel, layer.stride, before, bias=layer.bias, device="meta"
        )
        modules = [_loaded(conv, weight=p["W"], bias=p.get("b"))]
        if after > before:  # torch's own "same" would do this too, but with a warning
            modules.insert(0, nn.ZeroPad1d((0, 1)) if len(sides) == 1 else nn.ZeroPad2d((0, 1, 0, 1)))
        return _on_images(self.slot, *modules)

    def _padding(self) -> tuple[int, int]:
        """Return the number of zeros before and after each side."""
        total = self.layer.kernel - 1 if self.layer.padding == "same" else 2 * self.layer.padding
        return total // 2, total - total // 2


class MaxPool(TorchLayer):
    def forward(self, p: Parameters, a: Tensor) -> Tensor:
        runs, _, rows = a.shape
        pooled = self.module(p)(a.mT.flatten(0, 1))
        return pooled.view(runs, rows, -1).mT

    def module(self, p: Tensors) -> nn.Module:
        kind = nn.MaxPool1d if len(self.slot.input_shape) == 2 else nn.MaxPool2d
        return _on_images(self.slot, kind(self.layer.size))


class Activate(TorchLayer):
    def forward(self, p: Parameters, a: Tensor) -> Tensor:
        return self.module(p)(a)

    def module(self, p: Tensors) -> nn.Module:
        return activation(self.layer.name, self.values)


class Dropout(TorchLayer):
    def forward(self, p: Parameters, a: Tensor) -> Tensor:
        return a if p.mask is None else a * p.mask

    def module(self, p: Tensors) -> nn.Module:
        return nn.Dropout(self.layer.rate)


class Norm(TorchLayer):
    axis: ClassVar[int]
    """The axis that its means run over."""


class LayerNorm(Norm):
    axis = UNITS

    def forward(self, p: Parameters, a: Tensor) -> Tensor:
        return torch.addcmul(p.offset, p.gain, F.layer_norm(a.mT, [a.shape[UNITS]]).mT)

    def module(self, p: Tensors) -> nn.Module:
        return _loaded(nn.LayerNorm(self.slot.units, device="meta"), weight=p["gain"], bias=p["offset"])


class BatchNorm(Norm):
    axis = ROWS

    def forward(self, p: Parameters, a: Tensor) -> Tensor:
        return torch.addcmul(p.offset, p.gain, self._normalise(a, None, None))

    def remember(self, p: Parameters, a: Tensor) -> Tensors:
        mean = p.running_mean.flatten().clone()
        variance = p.running_variance.flatten().clone()
        self._normalise(a, mean, variance)  # it moves them in place
        return {"running_mean": mean.view_as(p.gain), "running_variance": variance.view_as(p.gain)}

    def module(self, p: Tensors) -> nn.Module:
        return _loaded(
            nn.BatchNorm1d(self.slot.units, device="meta"),
            weight=p["gain"],
            bias=p["offset"],
            running_mean=p["running_mean"],
            running_var=p["running_variance"],
        )

    def _normalise(self, a: Tensor, mean: Tensor | None, variance: Tensor | None) -> Tensor:
        """Take each unit of each run for a channel. `F.batch_norm` does this too, but refuses one row."""
        channels = a.flatten(0, 1)[None]
        return torch.batch_norm(channels, None, None, mean, variance, True, 0.1, 1e-5, False).view(a.shape)


class UsersLayer(TorchLayer):
    """A user's layer is its own reference: autograd differentiates its `forward`."""

    def forward(self, p: Parameters, a: Tensor) -> Tensor:
        return self.layer.forward(p, a)[0]

    def remember(self, p: Parameters, a: Tensor) -> Tensors:
        if not hasattr(self.layer, "remember") or len(self.slot.trained) == len(p):
            return {}
        return self.layer.remember(p, self.layer.forward(p, a)[1])

    def module(self, p: Tensors) -> nn.Module:
        return Wrapped(self.slot, p)


LAYERS: dict[type, type[TorchLayer]] = {
    passes.Dense: Dense,
    passes.Activate: Activate,
    convolution.Conv: Conv,
    convolution.MaxPool: MaxPool,
    layers.Dropout: Dropout,
    layers.LayerNorm: LayerNorm,
    layers.BatchNorm: BatchNorm,
}


def torch_layer(slot: Slot, values: Settings) -> TorchLayer:
    kind = LAYERS[type(slot.layer)] if is_built_in(slot.layer) else UsersLayer
    return kind(slot, values)


def activation(name: str, values: Settings) -> nn.Module:
    part = activations.ACTIVATIONS[name]
    if ("activation", name) in PLUGINS:
        return Elementwise(part(values).forward)
    return ACTIVATIONS[name](settings_of(part, values))


class Wrapped(nn.Module):
    """A user's layer as a module, which follows `train()` and `eval()` as torch's own do."""

    def __init__(self, slot: Slot, p: Tensors) -> None:
        super().__init__()
        self.layer = slot.layer
        self.input_shape = slot.input_shape
        for name in slot.shapes:  # register_parameter would refuse a name that a module has, such as "type"
            if name in slot.trained:
                self._parameters[name] = nn.Parameter(p[name].clone())
            else:
                self._buffers[name] = p[name].clone()

    def forward(self, a: Tensor) -> Tensor:
        p = Parameters([*self.named_parameters(), *self.named_buffers()])
        p.shape = self.input_shape
        a = a.flatten(1).mT if len(self.input_shape) > 1 else a.mT
        if self.training:
            return self._train(p, a).mT
        if hasattr(self.layer, "predict"):
            return self.layer.predict(p, a).mT
        return self.layer.forward(p, a)[0].mT

    def _train(self, p: Parameters, a: Tensor) -> Tensor:
        p.share = p.presence = a.new_full((1, a.shape[ROWS]), 1 / a.shape[ROWS])
        output, saved = self.layer.forward(p, a)
        if hasattr(self.layer, "remember"):
            for name, value in self.layer.remember(p, saved).items():
                self._buffers[name] = value.detach()
        return output


class Skip(nn.Sequential):
    """Adds its input to its output."""

    def forward(self, a: Tensor) -> Tensor:
        branch = super().forward(a)
        return a.reshape(branch.shape) + branch  # an image may come in its shape, and leaves flat


def sequential(model: Model, params: Sequence[Tensors]) -> nn.Sequential:
    """Return a module for each layer, then the output units, in evaluation mode. A Residual is one `Skip`."""
    structure = model.structure
    modules = []
    for slot, p in zip(structure.slots, params, strict=True):
        # An mlp's modules keep their indices, and so their keys in a state dict, whatever its dropout.
        is_left_out = structure.chain is not None and slot in structure.dropouts
        modules.append(None if is_left_out else torch_layer(slot, model.values).module(p))

    def present(entries: list[Any]) -> list[nn.Module]:
        return [module for module in entries if module is not None]

    nested = structure.nested(modules, lambda inner: Skip(*present(inner)))
    return nn.Sequential(*present(nested), OUTPUTS[model.output](-1)).eval()


def _on_images(slot: Slot, *modules: nn.Module) -> nn.Module:
    """Let modules for images take rows that are flat or shaped, and give flat ones."""
    return nn.Sequential(nn.Flatten(), nn.Unflatten(1, slot.input_shape), *modules, nn.Flatten())


def _loaded(module: nn.Module, weight: Tensor, **others: Tensor | None) -> nn.Module:
    """Fill a module that was made on the meta device, where it drew no random numbers."""
    module = module.to_empty(device=weight.device).to(weight.dtype)
    with torch.no_grad():
        for buffer in module.buffers():
            buffer.zero_()
        for name, value in {"weight": weight, **others}.items():
            if value is not None:
                target = getattr(module, name)
                target.copy_(value.reshape(target.shape))
    return module
