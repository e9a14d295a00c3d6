"""Adding the nodes of an exported program to a graph. Each is computed now, given to its rule, or refused."""

import contextlib
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.constants import MAX_CONSTANT_BYTES
from ipuflow.importers.common.dtypes import computed_as, exceeds_int32, nan_beyond
from ipuflow.importers.common.refusals import Refusals, UnsupportedError, first_line, reason_of, require
from ipuflow.importers.torch.arrays import COMPLEX_AT_EDGE, array_of, numpy_dtype
from ipuflow.importers.torch.autograd_modes import marked
from ipuflow.importers.torch.places import line_of, modules_of, scope_of
from ipuflow.importers.torch.rules import Rule, Site, is_random, name_of, rule_for
from ipuflow.importers.torch.rules.definition import unexpanded
from ipuflow.importers.torch.values import DEPENDS_ON_DATA, Complex, KnownTensor, Unknown, Values, dtype_of, is_complex
from ipuflow.ir.errors import GraphError
from ipuflow.ops.operands import exact_integers
from ipuflow.target.dtypes import FLOAT8S

# What a result's type says already, or what means nothing on the chip.
_IGNORED_KEYWORDS = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}


class NodeConverter:
    def __init__(self, values: Values, default_line: str) -> None:
        self.values = values
        self.default_line = default_line  # for nodes that come from no line of the user's, as in an nn.Sequential
        self.refusals = Refusals()
        self.refused_modules: set[str] = set()
        # A Tensor, a KnownTensor, a number, Unknown, a subgraph, or a list of those.
        self._results: dict[Node, Any] = {}

    def run(self, body: torch.fx.GraphModule, operands: Sequence[Any]) -> None:
        self._results.update(zip(body.graph.find_nodes(op="placeholder"), operands, strict=True))
        for node in body.graph.nodes:
            if node.op == "get_attr":
                self._results[node] = operator.attrgetter(node.target)(body)
            elif node.op == "call_function":
                with self.placed(node):
                    self._results[node] = marked(node, self._result_or_stand_in(node))

    def call(self, body: torch.fx.GraphModule, operands: Sequence[Any]) -> list[Tensor]:
        """The results of a branch or of a loop's body."""
        self.run(body, operands)
        return [self.tensor(node) for node in pytree.tree_leaves(body.graph.output_node().args)]

    def tensor(self, node: Node) -> Tensor:
        result = self._results[node]
        require(not isinstance(result, Complex), COMPLEX_AT_EDGE)
        require(isinstance(result, Tensor | KnownTensor), "it reads a value that is no tensor")
        return result if isinstance(result, Tensor) else self.values.tensor(result)

    def is_empty(self, node: Node) -> bool:
        result = self._results[node]
        return isinstance(result, KnownTensor) and not result.value.numel()

    @contextlib.contextmanager
    def placed(self, node: Node) -> Iterator[None]:
        graph = self.values.graph
        scope = "" if graph.builder.is_nested else scope_of(node)  # a body is in the scope of its loop already
        line = line_of(node) or graph.builder.source or self.default_line
        with graph.source(line), graph.scope(scope) if scope else contextlib.nullcontext():
            yield

    def _result_or_stand_in(self, node: Node) -> Any:
        try:
            return self._result(node)
        except (GraphError, UnsupportedError) as error:
            builder = self.values.graph.builder
            scope = ".".join(builder.scopes)
            place = f"{builder.source} in {scope}" if scope else str(builder.source)
            self.refusals.add(_operator_as_written(node), reason_of(error), place)
            self.refused_modules.update(modules_of(node))
            return self._stand_ins(node)

    def _stand_ins(self, node: Node) -> Any:
        """Zeros of the right types, so that the nodes after a refused one are tried too."""

        def stand_in(example: object) -> Tensor | Unknown:
            shape = self.values.shape_of(example)
            if isinstance(example, torch.Tensor) and shape is not None:
                with contextlib.suppress(GraphError, UnsupportedError):
                    return ops.zeros(self.values.graph, shape, self.values.chip_dtype(example.dtype))
            return Unknown()

        example = _example_of(node)
        return list(map(stand_in, example)) if isinstance(example, list | tuple) else stand_in(example)

    def _result(self, node: Node) -> Any:
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), self._results.__getitem__)
        if node.target is operator.getitem:
            results, position = args
            return results if isinstance(results, Unknown) else results[position]

        example = _example_of(node)
        has_complex = any(map(is_complex, [*pytree.tree_leaves(example), *map(_example_of, node.all_input_nodes)]))
        rule = rule_for(node.target, has_complex)
        unsupported = "it is not supported on complex values" if has_complex else "it is not supported"
        if any(isinstance(leaf, Unknown) for leaf in pytree.tree_leaves((args, kwargs))):
            is_on_numbers = not isinstance(node.target, torch._ops.OperatorBase)
            require(rule or is_on_numbers, unsupported)
            return self._stand_ins(node)
        if rule and rule.reads_only_shape and isinstance(args[0], Tensor):
            hollow = torch.zeros((), dtype=dtype_of(_example_of(node.args[0]))).expand(args[0].shape)
            args = (KnownTensor("", hollow), *args[1:])

        is_known = not any(
            isinstance(leaf, Tensor | Complex | torch.fx.GraphModule) for leaf in pytree.tree_leaves((args, kwargs))
        )
        if is_known and not is_random(node.target):
            return self._folded(node, args, kwargs)
        if isinstance(example, torch.Tensor) and 0 in (shape := self.values.shape_of(example) or ()):
            return KnownTensor(node.name, torch.zeros(shape, dtype=example.dtype))
        if not rule:
            has_shapes = None not in map(self.values.shape_of, pytree.tree_leaves(example))
            raise UnsupportedError(unsupported if has_shapes else DEPENDS_ON_DATA)
        return self._by_rule(node, rule, args, kwargs)

    def _folded(self, node: Node, args: Any, kwargs: Any) -> Any:
        """PyTorch computes what depends only on constants, so that positions and masks are exactly the model's."""
        examples = [leaf for leaf in pytree.tree_leaves(_example_of(node)) if isinstance(leaf, torch.Tensor)]
        size = sum(math.prod(self.values.shape_of(example) or ()) * example.itemsize for example in examples)
        require(size <= MAX_CONSTANT_BYTES, f"its constant result passes {MAX_CONSTANT_BYTES >> 30} GiB")
        args, kwargs = pytree.tree_map_only(KnownTensor, lambda constant: constant.value, (args, kwargs))
        assert callable(node.target)
        try:
            result = node.target(*args, **kwargs)
        except Exception as error:
            raise UnsupportedError(f"it fails on its constant operands: {first_line(error)}") from None
        if "empty" in name_of(node.target):  # or the graph would depend on what was in memory
            result.zero_()
        result = pytree.tree_map_only(torch.Tensor, lambda tensor: KnownTensor(self._name_for(node), tensor), result)
        self.values.learn_sizes(_example_of(node), result)
        return result

    def _by_rule(self, node: Node, rule: Rule, args: Any, kwargs: Any) -> Any:
        example = _example_of(node)
        gives_several = isinstance(example, list | tuple)
        examples = list(example) if isinstance(example, list | tuple) else [example]
        shapes = [self.values.shape_of(example) for example in examples]
        require(rule.finds_shape or None not in shapes, DEPENDS_ON_DATA)
        if not rule.takes_numbers:
            numbers = [source for source in node.all_input_nodes if not isinstance(_example_of(source), torch.Tensor)]
            is_fixed = not any(isinstance(self._results[source], Tensor) for source in numbers)
            require(is_fixed, "it needs a fixed number, and is given one from .item(); keep that a tensor")

        own = torch.bool if example is None else dtype_of(examples[0])
        site = Site(
            self.values.graph,
            node,
            [shape or () for shape in shapes],
            self.values.chip_dtype(own) if rule.only_moves else computed_as(self.values.chip_dtype(own)),
            {int(reader.args[1]) for reader in node.users} if gives_several else {0},
            lambda array, dtype: self.values.computed(self._name_for(node), array, dtype),
            self.call,
        )
        operands = [self._operand(rule, position, value) for position, value in enumerate(args)]
        keywords = {
            key: self._operand(rule, -1, value) for key, value in kwargs.items() if key not in _IGNORED_KEYWORDS
        }
        with exact_integers(rule.overflows and exceeds_int32(numpy_dtype(own))):
            made = rule(site, *operands, **keywords)
            results: list[Any] = list(made) if isinstance(made, list | tuple) else [made]
            require(max(site.wanted, default=0) < len(results), "only its first result is supported")
            for position in site.wanted:
                results[position] = self._typed(rule, results[position], examples[position], shapes[position])
        return results if gives_several else results[0]

    def _name_for(self, node: Node) -> str:
        return ".".join([*self.values.graph.builder.scopes, node.name])

    def _operand(self, rule: Rule, position: int, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._operand(rule, position, item) for item in value]
        if isinstance(value, KnownTensor) and value.value.is_complex():
            return self.values.pair(value)
        if isinstance(value, KnownTensor):
            value = array_of(value.value) if position in rule.either else self.values.tensor(value)
        if rule.broadcasts and isinstance(value, Tensor):
            value = unexpanded(value)
        if not rule.only_moves and isinstance(value, Tensor):
            value = value.astype(computed_as(value.dtype.name))
        return value.reshape(1) if rule.needs_axis and getattr(value, "shape", None) == () else value

    def _typed(self, rule: Rule, result: Any, example: object, shape: tuple[int, ...] | None) -> Any:
        """With the dtype and the shape that PyTorch gives it."""
        if isinstance(example, torch.Tensor) and shape and 0 in shape:
            return KnownTensor("empty", torch.zeros(shape, dtype=example.dtype))
        if isinstance(result, Complex):
            return result.map(lambda part: self._typed(rule, part, example, shape))
        if not isinstance(result, Tensor):
            return result
        dtype = self.values.chip_dtype(dtype_of(example))
        if dtype in FLOAT8S and result.dtype.name != dtype:
            result = nan_beyond(result, dtype)
        result = result.astype(dtype)
        if shape is None:
            self.values.learn_sizes(example, result)
            return result
        return result.reshape(shape) if result.size == math.prod(shape) else ops.broadcast_to(result, shape)


def _example_of(node: Any) -> object:
    """Its value as export describes it: with a type, and no elements."""
    return node.meta.get("val")


def _operator_as_written(node: Node) -> str:
    """The function that the user called, and the operator that it became, if that has another name."""
    name = name_of(node.target).partition(".")[0]
    _, described = node.meta.get("torch_fn") or ("", "")
    written = described.split(".")[1] if "." in described else name
    return name if written.strip("_") == name.strip("_") else f"{written} ({name})"
