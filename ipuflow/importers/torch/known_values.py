"""Letting Python read a tensor that depends only on constants, as in `if positions.max() > limit`, while it is traced.

Export runs a module on tensors that have no values. When Python asks for one, the nodes traced so far are run, as far
as they can be without the inputs and the parameters.
"""

import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx.experimental import proxy_tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from ipuflow.importers.torch.rules import is_random

_READS = ("__bool__", "__float__", "__index__", "__int__", "item", "tolist")
_MAKE_ALIKE = ("full_like", "new_full", "new_ones", "new_zeros", "ones_like", "zeros_like")


class KnownValues(TorchFunctionMode):
    def __init__(self, constants: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> None:
        """`constants` has traced tensors, each with its value."""
        super().__init__()
        self.was_read = False
        self._tracer = proxy_tensor.get_proxy_mode().tracer
        self._constants = {self._node_of(traced): value for traced, value in constants}
        self._values: dict[torch.fx.Node, Any] = {}
        self._visited: set[torch.fx.Node] = set()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in _READS and not torch.compiler.is_dynamo_compiling():
            node = self._node_of(args[0])
            with _disable_current_modes(), torch._C.DisableTorchFunction():
                self._catch_up()
                if node in self._values:
                    self.was_read = True
                    return function(self._values[node])
        return function(*args, **(kwargs or {}))

    def _node_of(self, traced: torch.Tensor) -> torch.fx.Node | None:
        slot = proxy_tensor.get_proxy_slot(traced, self._tracer, None)
        return slot and slot.proxy.node

    def _catch_up(self) -> None:
        for node in self._tracer.graph.nodes:
            if node not in self._visited:
                self._visited.add(node)
                self._visit(node)

    def _visit(self, node: torch.fx.Node) -> None:
        if node in self._constants:
            self._values[node] = self._constants[node].clone()
        elif node.op == "get_attr":
            value = operator.attrgetter(node.target)(self._tracer.root)
            if type(value) is torch.Tensor:  # made by torch.tensor
                self._values[node] = value.clone()
        elif node.op == "call_function":
            self._compute(node)

    def _compute(self, node: torch.fx.Node) -> None:
        known = {source: self._values[source] for source in node.all_input_nodes if source in self._values}
        if not isinstance(node.target, torch._ops.OpOverload) and node.target is not operator.getitem:
            return  # it switches a mode, or is a branch or a loop, which may not write to its operands
        if node.target.__name__.partition(".")[0] in _MAKE_ALIKE:
            like = node.args[0].meta["val"]
            if all(isinstance(size, int) for size in like.shape):
                known[node.args[0]] = torch.empty(like.shape, dtype=like.dtype)
        if len(known) == len(node.all_input_nodes) and not is_random(node.target):
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), known.__getitem__)
            self._values[node] = node.target(*args, **kwargs)
        elif _may_write_or_alias(node.target):
            self._forget_views_of(known.values())

    def _forget_views_of(self, values: Iterable[Any]) -> None:
        written = _blocks_of(list(values))
        self._values = {node: value for node, value in self._values.items() if written.isdisjoint(_blocks_of(value))}


def _blocks_of(value: Any) -> set[int]:
    return {leaf.untyped_storage().data_ptr() for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)}


def _may_write_or_alias(target: Any) -> bool:
    """After such an operator with an unknown operand, something unknown may be written into its known ones."""
    return target is not operator.getitem and any(argument.alias_info for argument in target._schema.arguments)
