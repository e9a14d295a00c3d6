"""Branches and loops whose shapes folding has fixed."""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.onnx.rules.definition import Either, Rules, Site
from ipuflow.ir.loops import counted_loop

RULES = Rules()
_MOST_PASSES = 2**31 - 1


def _present(values: Iterable[Tensor | None]) -> list[Tensor]:
    """An empty value is None, and no region carries it."""
    return [value for value in values if value is not None]


def _with_gaps(tensors: Iterable[Tensor], like: Iterable[object]) -> list[Tensor | None]:
    """The inverse of `_present`: the tensors, with None wherever `like` has None."""
    remaining = iter(tensors)
    return [None if value is None else next(remaining) for value in like]


def _nonempty(shapes: Sequence[Sequence[int]]) -> list[Sequence[int] | None]:
    return [None if 0 in shape else shape for shape in shapes]


@RULES.define("If")
def _if(site: Site, condition: Tensor, then_branch: onnx_ir.Graph, else_branch: onnx_ir.Graph) -> list[Tensor | None]:
    results = site.graph.cond(
        condition, lambda: _present(site.call(then_branch, [])), lambda: _present(site.call(else_branch, []))
    )
    return _with_gaps(results, _nonempty(site.shapes))


@RULES.define("Loop", either=[0])
def _loop(
    site: Site,
    limit: Either | None = None,
    condition: Tensor | None = None,
    *initial: Tensor | None,
    body: onnx_ir.Graph,
    passes: int | None = None,
) -> list[Tensor | None]:
    """Folding gives it `passes` if their number is known."""
    graph = site.graph

    def one_pass(number: Tensor, goes_on: Tensor, *carried: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        verdict, *results = site.call(body, [number, goes_on, *_with_gaps(carried, initial)])
        assert verdict is not None
        return [number + 1, verdict.reshape(()), *_present(results[: len(initial)])], _present(results[len(initial) :])

    starts = ops.full(graph, (), True) if condition is None else condition.reshape(())
    first = [ops.full(graph, (), 0), starts, *_present(initial)]
    if passes is not None:
        (_, _, *last), stacks = counted_loop(graph.builder, passes, one_pass, first)
        return _with_gaps([*last, *stacks], _nonempty(site.shapes))

    if isinstance(limit, Tensor):
        most: Tensor | int = limit.reshape(())
    else:
        most = _MOST_PASSES if limit is None else int(np.clip(limit, 0, _MOST_PASSES).item())
    _, _, *last = graph.while_loop(
        lambda number, goes_on, *_: goes_on & (number < most), lambda *carried: one_pass(*carried)[0], first
    )
    return _with_gaps(last, initial)


@RULES.define("Scan")
def _scan(
    site: Site,
    *operands: Tensor | None,
    body: onnx_ir.Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Tensor | None]:
    states = len(operands) - num_scan_inputs
    require(len(_present(operands)) == len(operands), "an empty input is not supported")
    require(all(0 not in shape for shape in site.shapes), "an empty result is not supported")

    def one_pass(*arguments: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        results = _present(site.call(body, arguments))
        return results[:states], results[states:]

    xs = []
    for number, x in enumerate(_present(operands[states:])):
        x = ops.moveaxis(x, _entry(scan_input_axes, number), 0)
        xs.append(ops.flip(x, 0) if _entry(scan_input_directions, number) else x)
    last, stacks = site.graph.scan(one_pass, _present(operands[:states]), xs)
    results: list[Tensor | None] = [*last]
    for number, stack in enumerate(stacks):
        stack = ops.flip(stack, 0) if _entry(scan_output_directions, number) else stack
        results.append(ops.moveaxis(stack, 0, _entry(scan_output_axes, number)))
    return results


def _entry(settings: Sequence[int], number: int) -> int:
    return settings[number] if number < len(settings) else 0
