"""A block of steps of a graph as torch ops, on tensors [steps, groups, runs of a group, height, width].

As in `jax.lax.scan`, the *carry* is what one step hands to the next, and the *xs* have a slice for each step.
Only the ops that lead from carry to carry are run step by step. Those before them, such as fetching rows, and
those after them, such as adding up a loss, are run once for all of the steps.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

import torch
from torch import Tensor

from bpexp.engine.graph import Graph, Node
from bpexp.engine.loops import Operands
from bpexp.engine.peephole import fewer_ops
from bpexp.engine.torch_ops import VIEWS, torch_function

Values = dict[Node, Tensor]


class Interpreter:
    def __init__(
        self, graph: Graph, xs: Collection[str], runs: int, groups: int, device: torch.device
    ) -> None:
        """Prepare a graph whose inputs of the names `xs` change with each step."""
        self._runs = runs
        self._groups = groups
        self._accumulators = _accumulators(graph, xs)
        for name in self._accumulators:
            _, increment = graph.outputs[name].args
            graph.outputs[name] = increment
        graph = fewer_ops(graph)
        nodes = graph.nodes()
        self._inputs = {node.value: node for node in nodes if node.op == "input"}
        self._constants = _upload_constants(graph, device)

        self._carry: dict[Node, Node] = {}
        """For each input that is carried, the node of its next value."""
        self._results: dict[str, Node] = {}
        """The other outputs."""
        for name, node in graph.outputs.items():
            if name in self._inputs and name not in xs:
                self._carry[self._inputs[name]] = node
            else:
                self._results[name] = node

        next_carry = set(self._carry.values())
        from_carry = _dependents(nodes, self._carry)
        for_carry = set(graph.needed_for(next_carry))
        ops = [node for node in nodes if node.args and node not in self._constants]
        before = [node for node in ops if node not in from_carry]
        stepwise = [node for node in ops if node in from_carry and node in for_carry]
        after = [node for node in ops if node in from_carry and node not in for_carry]

        results = set(self._results.values())
        self._sliced = (_arguments(stepwise) | next_carry) - from_carry
        """The values from before the steps of which each step takes its slice."""
        self._collected = (_arguments(after) | results) & {*stepwise, *self._carry}
        """The values of each step that are needed after the steps."""
        uses = graph.uses()
        overwritable = {old: new for old, new in self._carry.items() if uses[new] == 1}
        self._before = _Ops(before, _arguments(stepwise + after) | results | next_carry, {})
        self._step = _Ops(stepwise, self._collected | next_carry, overwritable)
        self._after = _Ops(after, results, {})

        largest = max((node.shape[0] * node.shape[1] for node in before + after), default=1)
        self.values_a_step = runs * largest
        """At most this many numbers of a tensor go with each step of a block."""

    def __call__(self, inputs: Operands, xs: Operands, count: int) -> dict[str, Tensor]:
        """Take `count` steps, and return new values for some of the operands.

        `inputs` are [runs, height, width], and `xs` are [runs, steps, height, width].
        """
        values = dict(self._constants)
        for name, node in self._inputs.items():
            if node not in values:
                tensor = xs[name].transpose(0, 1) if name in xs else inputs[name][None]
                values[node] = tensor.unflatten(1, (min(self._groups, tensor.shape[1]), -1))
        self._before(values)

        new = {}
        if self._carry:
            carry, collected = self._scan(values, count)
            for node, value in carry.items():
                if value is not values[node]:  # else it was updated in place
                    new[node.value] = self._for_all_runs(value)[0].flatten(0, 1)
            values |= collected

        self._after(values)
        for name, node in self._results.items():
            value = self._for_all_runs(values[node], count).flatten(1, 2)  # [steps, runs, height, width]
            if name in self._accumulators:
                new[name] = inputs[name] + value.sum(0)
            elif name in xs:
                new[name] = value.transpose(0, 1)
            else:
                new[name] = value[-1]
        return new

    def _scan(self, values: Values, count: int) -> tuple[Values, Values]:
        """Return the last carry, and the values that were collected from every step."""
        carry = {node: values[node] for node in self._carry}
        collected: dict[Node, list[Tensor]] = {node: [] for node in self._collected}
        for step in range(count):
            current = values | carry
            for node in self._sliced:
                if len(values[node]) > 1:
                    current[node] = values[node][step : step + 1]
            self._step(current)
            for node, tensors in collected.items():
                tensors.append(self._for_all_runs(current[node]))
            carry = {old: current[new] for old, new in self._carry.items()}
        return carry, {node: torch.cat(tensors) for node, tensors in collected.items()}

    def _for_all_runs(self, tensor: Tensor, steps: int = 1) -> Tensor:
        return tensor.expand(steps, self._groups, self._runs // self._groups, -1, -1)


class _Ops:
    """Computes some nodes in order, and lets go of each value after its last use."""

    def __init__(self, nodes: Sequence[Node], wanted: set[Node], overwritable: Mapping[Node, Node]) -> None:
        """The `wanted` values are kept. An `overwritable` one's memory may go to the node that it maps to."""
        last_user = {arg: node for node in nodes for arg in node.args if arg not in wanted}
        last_reader = {_base(arg): node for node in nodes for arg in node.args}
        wanted_bases = set(map(_base, wanted))
        self._ops = []
        for node in nodes:
            first, *others = node.args
            still_needed = first in wanted_bases or first in map(_base, others)
            in_place = overwritable.get(first) is node and last_reader.get(first) is node and not still_needed
            spent = [arg for arg in set(node.args) if last_user.get(arg) is node]
            self._ops.append((node, torch_function(node, in_place), spent))
        self._slopes = [node for node in nodes if node.op == "add_mul" and len(set(node.args)) == 1]
        """The nodes a ± a · a, which are the derivatives of sigmoids."""

    def __call__(self, values: Values) -> None:
        for node, function, spent in self._ops:
            if node not in values:
                if node in self._slopes:
                    self._compute_slopes(node, values)
                else:
                    values[node] = function(*(values[arg] for arg in node.args))
            for arg in spent:
                del values[arg]

    def _compute_slopes(self, first: Node, values: Values) -> None:
        """Compute this slope, and all later ones whose argument is known, in one kernel."""
        later = self._slopes[self._slopes.index(first) :]
        ready = [node for node in later if node.args[0] in values]
        a = [values[node.args[0]] for node in ready]
        signs = [node.value for node in ready]
        values.update(zip(ready, torch._foreach_addcmul(a, a, a, signs), strict=True))


def _upload_constants(graph: Graph, device: torch.device) -> Values:
    """Bring all constants to the device now, since nothing can be uploaded during a CUDA graph's capture."""
    constants = {}
    for node in graph.nodes():
        number = node.args[0] if node.op == "expand" else node
        if number.op == "constant":
            constants[node] = torch.full(
                (1, 1, 1, *node.shape), number.value, dtype=node.dtype, device=device
            )
        elif node.op == "input" and node.value in graph.tensors:
            constants[node] = graph.tensors[node.value][None, None].to(device)
        elif node.op == "gather":
            node.value.on(device)
    return constants


def _accumulators(graph: Graph, xs: Collection[str]) -> set[str]:
    """Find the operands that a step only adds to. They needn't be carried: the increments are summed."""
    uses = graph.uses()
    names = set()
    for name, node in graph.outputs.items():
        if node.op != "add" or name in xs:
            continue
        total, increment = node.args
        adds_to_itself = total.op == "input" and total.value == name and increment.shape == node.shape
        if adds_to_itself and uses[total] == 1 and uses[node] == 1:
            names.add(name)
    return names


def _dependents(nodes: Sequence[Node], sources: Iterable[Node]) -> set[Node]:
    """Return the sources and all nodes that are computed from them."""
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def _arguments(nodes: Sequence[Node]) -> set[Node]:
    return {arg for node in nodes for arg in node.args}


def _base(node: Node) -> Node:
    """Return the node whose memory this one is a view of, or else itself."""
    while node.op in VIEWS:
        node = node.args[0]
    return node
