"""A block of steps of a graph as torch ops, on tensors [steps, groups, runs of a group, height, width].

Only what one step hands to the next is computed step by step. What comes before that, such as fetching rows,
and what comes after it, such as adding up a loss, is done for all of the steps at once.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from bpexp.engine.graph import REDUCTIONS, Graph, Indices, Node
from bpexp.engine.launches import fewer_ops
from bpexp.engine.loops import Operands, columns

Values = dict[Node, Tensor]


class Interpreter:
    def __init__(
        self, graph: Graph, by_step: Collection[str], runs: int, groups: int, device: torch.device
    ) -> None:
        self._runs, self._groups = runs, groups
        self._totals = _totals(graph, by_step)
        graph.outputs |= {name: graph.outputs[name].args[1] for name in self._totals}
        graph = fewer_ops(graph)
        nodes, uses = graph.nodes(), graph.uses()
        self._inputs = {node.value: node for node in nodes if node.op == "input"}
        self._fixed = {name: tensor.to(device) for name, tensor in graph.tensors.items()}
        for node in nodes:
            if node.op == "gather":
                node.value.on(device)  # now, as nothing can be uploaded while a CUDA graph is captured
        self._constants = {
            node: torch.full((1, 1, 1, *node.shape), number.value, dtype=node.dtype, device=device)
            for node in nodes
            if (number := node.args[0] if node.op == "expand" else node).op == "constant"
        }

        self._carried = {
            node: graph.outputs[name]
            for name, node in self._inputs.items()
            if name in graph.outputs and name not in by_step
        }
        changing, handed_on = set(self._carried), set(self._carried.values())
        for node in nodes:
            changing.update([node] if changing.intersection(node.args) else ())
        for node in reversed(nodes):
            handed_on.update(node.args if node in handed_on else ())
        ops = [node for node in nodes if node.args and node not in self._constants]
        before = [node for node in ops if node not in changing]
        stepwise = [node for node in ops if node in changing and node in handed_on]
        after = [node for node in ops if node in changing and node not in handed_on]
        self._results = {n: o for n, o in graph.outputs.items() if self._inputs.get(n) not in self._carried}
        results = set(self._results.values())
        self._kept = (_arguments(after) | results) & {*stepwise, *self._carried}
        self._sliced = (_arguments(stepwise) | {*self._carried.values()}) - changing
        self._before = _Ops(before, _arguments(stepwise + after) | {*graph.outputs.values()})
        successors = {old: new for old, new in self._carried.items() if uses[new] == 1}
        self._step = _Ops(stepwise, self._kept | {*self._carried.values()}, successors)
        self._after = _Ops(after, results)
        self.values_a_step = runs * max((n.shape[0] * n.shape[1] for n in before + after), default=1)
        """At most this many numbers of a tensor go with each step of a block."""

    def __call__(self, whole: Operands, batches: Operands, count: int) -> dict[str, Tensor]:
        """New values for some of `whole` [runs, height, width] and `batches` [runs, steps, height, width]."""
        values, given = dict(self._constants), {**whole, **batches, **self._fixed}
        for name, node in self._inputs.items():
            tensor = given[name].transpose(0, 1) if name in batches else given[name][None]
            values[node] = tensor.unflatten(1, (min(self._groups, tensor.shape[1]), -1))
        self._before(values)
        first = dict(values)
        kept: dict[Node, list[Tensor]] = {node: [] for node in self._kept}
        for i in range(count if self._carried else 0):
            now = values | {node: values[node][i : i + 1] for node in self._sliced if len(values[node]) > 1}
            self._step(now)
            for node, each in kept.items():
                each.append(now[node])
            values |= {old: now[new] for old, new in self._carried.items()}
        new = {
            old.value: self._for_all_runs(values[old])[0].flatten(0, 1)
            for old in self._carried
            if values[old] is not first[old]
        }
        values = values | {n: torch.cat(list(map(self._for_all_runs, v))) for n, v in kept.items()}
        self._after(values)
        for name, node in self._results.items():
            value = self._for_all_runs(values[node], count).flatten(1, 2)
            if name in self._totals:
                new[name] = whole[name] + value.sum(0)
            else:
                new[name] = value.transpose(0, 1) if name in batches else value[-1]
        return new

    def _for_all_runs(self, tensor: Tensor, steps: int = 1) -> Tensor:
        return tensor.expand(steps, self._groups, self._runs // self._groups, -1, -1)


class _Ops:
    def __init__(
        self, nodes: Sequence[Node], wanted: set[Node], successors: Mapping[Node, Node] = {}
    ) -> None:
        """A value is let go after its last use, unless it is `wanted`. A successor may overwrite it."""
        last_user = {arg: node for node in nodes for arg in node.args if arg not in wanted}
        last_reader = {_viewed(arg): node for node in nodes for arg in node.args}
        lasting = set(map(_viewed, wanted))

        def overwrites(node: Node) -> bool:
            old, *others = node.args
            last = last_reader.get(old) is node and old not in (*lasting, *map(_viewed, others))
            return last and successors.get(old) is node

        def spent(node: Node) -> list[Node]:
            return [arg for arg in set(node.args) if last_user.get(arg) is node]

        self._ops = [(node, torch_function(node, overwrites(node)), spent(node)) for node in nodes]
        self._slopes = [node for node in nodes if node.op == "add_mul" and len(set(node.args)) == 1]

    def __call__(self, values: Values) -> None:
        for node, function, spent in self._ops:
            if node not in values and node in self._slopes:  # all that are ready, in one kernel
                ready = [n for n in self._slopes[self._slopes.index(node) :] if n.args[0] in values]
                same, signs = [values[n.args[0]] for n in ready], [n.value for n in ready]
                values.update(zip(ready, torch._foreach_addcmul(same, same, same, signs), strict=True))
            elif node not in values:
                values[node] = function(*(values[arg] for arg in node.args))
            for arg in spent:
                del values[arg]


def _totals(graph: Graph, by_step: Collection[str]) -> set[str]:
    """The operands that a step only adds to."""
    uses = graph.uses()
    return {
        name
        for name, node in graph.outputs.items()
        if node.op == "add" and (node.args[0].op, node.args[0].value) == ("input", name)
        if uses[node] == uses[node.args[0]] == 1 and node.args[1].shape == node.shape and name not in by_step
    }


def _arguments(nodes: Sequence[Node]) -> set[Node]:
    return {arg for node in nodes for arg in node.args}


def _viewed(node: Node) -> Node:
    return _viewed(node.args[0]) if node.op in ("transpose", "expand", "reshape") else node


def torch_function(node: Node, in_place: bool = False) -> Callable[..., Tensor]:
    if node.op in REDUCTIONS:
        return partial(getattr(torch, node.op), dim=node.value - 2, keepdim=True)
    if node.op in ("softmax", "log_softmax"):
        return partial(getattr(torch, node.op), dim=node.value - 2)
    special: dict[str, Callable[..., Tensor]] = {
        "matmul": partial(_product, None),
        "add_matmul": partial(_product, sign=node.value, in_place=in_place),
        "add_mul": partial(torch.addcmul, value=node.value),
        "columns": columns,
        "gather": partial(_gather, node.value),
        "reshape": lambda x: x.reshape(*x.shape[:-2], *node.shape),
        "transpose": lambda x: x.mT,
        "cast": lambda x: x.to(node.dtype),
        "expand": lambda x: x.expand(*x.shape[:-2], *node.shape),
    }
    return special.get(node.op) or getattr(torch, node.op)


def _gather(lines: Indices, matrix: Tensor) -> Tensor:
    if lines.array.min() < 0:
        matrix = torch.nn.functional.pad(matrix, (0, 0, 0, 1))  # so that line −1 is one of zeros
    return matrix[..., lines.on(matrix.device), :]


def _product(
    term: Tensor | None, left: Tensor, right: Tensor, sign: int = 1, in_place: bool = False
) -> Tensor:
    """term ± left @ right. If a group's runs share the right factor, their left ones are one tall matrix."""
    leading = [max(t.shape[axis] for t in (term, left, right) if t is not None) for axis in range(3)]
    height, shared = left.shape[3], right.shape[2] == 1

    def flat(tensor: Tensor) -> Tensor:
        tensor = tensor.expand(*leading, height, -1)
        return tensor.flatten(2, 3).flatten(0, 1) if shared else tensor.flatten(0, 2)

    factors = flat(left), right.expand(*leading[:2], -1, -1, -1).flatten(0, 2)
    if term is None:
        result = torch.bmm(*factors)
    elif in_place and term.is_contiguous():
        flat(term).baddbmm_(*factors, alpha=sign)
        return term
    else:
        result = flat(term).baddbmm(*factors, alpha=sign)
    return result.view(*leading, height, -1)
