"""Branches, loops and assertions."""

from collections.abc import Sequence
from typing import Any

from torch.fx import GraphModule

from ipuflow.base.text import one_line
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.torch.rules.definition import Either, Rules, Site

RULES = Rules()
_Tensors = Sequence[Tensor]


@RULES.define("cond", takes_numbers=True)
def _cond(
    site: Site, predicate: Tensor | bool, then: GraphModule, otherwise: GraphModule, operands: _Tensors
) -> _Tensors:
    if not isinstance(predicate, Tensor):
        return site.call(then if predicate else otherwise, operands)
    return site.graph.cond(
        predicate.astype("bool"), lambda: site.call(then, operands), lambda: site.call(otherwise, operands)
    )


@RULES.define("while_loop", takes_numbers=True)
def _while_loop(site: Site, condition: GraphModule, body: GraphModule, carried: _Tensors, fixed: _Tensors) -> _Tensors:
    return site.graph.while_loop(
        lambda *current: site.call(condition, [*current, *fixed])[0],
        lambda *current: site.call(body, [*current, *fixed]),
        carried,
    )


@RULES.define("scan", takes_numbers=True)
def _scan(site: Site, body: GraphModule, carried: _Tensors, xs: _Tensors, fixed: _Tensors) -> _Tensors:
    def step(*operands: Tensor) -> tuple[_Tensors, _Tensors]:
        results = site.call(body, [*operands, *fixed])
        return results[: len(carried)], results[len(carried) :]

    last, stacked = site.graph.scan(step, carried, xs)
    return [*last, *stacked]


@RULES.define("map_impl", takes_numbers=True)
def _map(site: Site, body: GraphModule, xs: _Tensors, fixed: _Tensors) -> _Tensors:
    return _scan(site, body, [], xs, fixed)


@RULES.define("_assert_async _assert_scalar", takes_numbers=True)
def _assert(site: Site, condition: Tensor, message: str = "an assertion failed") -> None:
    site.graph.assert_true(condition.astype("bool"), one_line(message))


@RULES.define(
    "_assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size", takes_numbers=True, either=[0]
)
def _note_for_export(site: Site, value: Either, *args: Any, **kwargs: Any) -> None:
    """It says what export has assumed of a type, or may assume of a number."""


@RULES.define("_linalg_check_errors")
def _check_of_refused(site: Site, status: Tensor, name: str, is_matrix: bool) -> None:
    """What it checks is refused, and need not be listed twice."""
