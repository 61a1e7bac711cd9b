"""One network from Python, against plain PyTorch doing the same: python -m benchmarks.calls"""

import timeit
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

import bpexp

SHAPES = [([4, 8, 3], 16), ([64, 32, 32, 10], 32), ([784, 512, 512, 10], 125), ([20, 64, 3], 20_000)]

Call = Callable[[], object]


def pairs(sizes: list[int], rows: int) -> Iterator[tuple[str, Call, Call]]:
    """Yield each thing to time, as its name, bpexp's call and PyTorch's."""
    net = bpexp.Network(sizes, output="softmax")
    model = net.to_torch()
    logits = model[:-1]
    parameters = list(model.parameters())
    optimizer = torch.optim.SGD(parameters, 0.01)
    x = torch.randn(rows, sizes[0])
    y = torch.randint(sizes[-1], (rows,))

    def step(x: Tensor, y: Tensor) -> float:
        optimizer.zero_grad()
        loss = cross_entropy(logits(x), y)
        loss.backward()
        optimizer.step()
        return loss.item()

    def steps(count: int) -> list[float]:
        return [step(x, y) for _ in range(count)]

    def gradients() -> object:
        return torch.autograd.grad(cross_entropy(logits(x), y), parameters)

    yield "`net(x)`", partial(net, x), torch.no_grad()(lambda: model(x))
    yield "`gradients`", partial(net.gradients, x, y), gradients
    for count in (1, 5, 50):
        fit = partial(bpexp.fit, net, x, y, lr=0.01, batch_size="full", epochs=count)
        yield f"`fit`, steps: {count}", fit, partial(steps, count)

    more_x = x.repeat(5, 1)
    more_y = y.repeat(5)
    epochs = bpexp.iter_fit(net, more_x, more_y, lr=0.01, batch_size=rows, epochs=100_000)

    def shuffled_epoch() -> list[float]:
        return [step(more_x[batch], more_y[batch]) for batch in torch.randperm(5 * rows).split(rows)]

    yield "`iter_fit`, an epoch of 5 steps", partial(next, epochs), shuffled_epoch


def microseconds(call: Call) -> float:
    """Return the best of five tries, once warm."""
    timer = timeit.Timer(call)
    number = max(int(0.05 / min(timer.repeat(3, 1))), 1)
    return 1e6 * min(timer.repeat(5, number)) / number


def main() -> None:
    torch.empty(30 << 20, dtype=torch.uint8)  # or else glibc decides by luck who pays for fresh pages
    print("| network, rows | call | bpexp, µs | PyTorch, µs |\n|---|---|---|---|")
    for sizes, rows in SHAPES:
        network = f"{'-'.join(map(str, sizes))}, {rows:,}"
        for name, ours, theirs in pairs(sizes, rows):
            print(f"| {network} | {name} | {microseconds(ours):,.0f} | {microseconds(theirs):,.0f} |")


if __name__ == "__main__":
    main()
