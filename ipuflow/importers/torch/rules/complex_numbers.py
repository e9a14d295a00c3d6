"""Complex values, as pairs of real tensors, and the Fourier transforms that give and take them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.torch.rules import indexing, movement, reductions
from ipuflow.importers.torch.rules.definition import Rule, Rules, Site
from ipuflow.importers.torch.values import Complex

RULES = Rules()  # for the nodes that have a complex operand or result
_LONGEST_TRANSFORM = 4096  # it is a product with a square matrix


def _parts(site: Site, value: Any) -> list[Tensor]:
    """The real and the imaginary part of a tensor or a number."""
    parts = (value.real, value.imag) if isinstance(value, Complex | complex) else (value, 0)
    return [part if isinstance(part, Tensor) else ops.full(site.graph, (), part, site.dtype) for part in parts]


def _part_by_part(rule: Rule) -> Rule:
    """For an operator that does the same to the real and to the imaginary parts of its first argument."""

    def apply(site: Site, z: Complex, *args: Any, **kwargs: Any) -> Any:
        real, imag = (rule.function(site, part, *args, **kwargs) for part in (z.real, z.imag))
        return list(map(Complex, real, imag)) if isinstance(real, list) else Complex(real, imag)

    return replace(rule, function=apply)


_PART_BY_PART = """
    _unsafe_view alias clone detach expand flip index.Tensor index_select mean.dim permute repeat select.int
    slice.Tensor split_with_sizes squeeze sum.dim_IntList unsqueeze view.default
"""
_ON_REALS = indexing.RULES | movement.RULES | reductions.RULES
RULES.update({name: _part_by_part(_ON_REALS[name]) for name in _PART_BY_PART.split()})

RULES.direct("_assert_tensor_metadata", lambda *args, **kwargs: None)
RULES.direct("complex", Complex)
RULES.direct("polar", lambda size, angle: Complex(size * ops.cos(angle), size * ops.sin(angle)))
RULES.direct("view_as_complex", lambda x: Complex(x[..., 0], x[..., 1]))
RULES.direct("view_as_real", lambda z: ops.stack([z.real, z.imag], -1))
RULES.direct("abs", lambda z: ops.hypot(z.real, z.imag))
RULES.direct("angle", lambda z: ops.atan2(z.imag, z.real))
RULES.direct("neg", lambda z: z.map(ops.negative))
RULES.direct("_conj _conj_physical", lambda z: Complex(z.real, -z.imag))


@RULES.define("_to_copy")
def _to_complex(site: Site, x: Tensor | Complex) -> Complex:
    require(site.node.meta["val"].is_complex(), "it would drop the imaginary part; take .real")
    return x if isinstance(x, Complex) else Complex(x, ops.zeros(site.graph, x.shape, x.dtype))


@RULES.define("cat")
def _concatenate(site: Site, values: list[Tensor | Complex], axis: int = 0) -> Complex:
    pairs = [_to_complex(site, value) for value in values]
    return Complex(ops.concatenate([z.real for z in pairs], axis), ops.concatenate([z.imag for z in pairs], axis))


@RULES.define("constant_pad_nd")
def _pad(site: Site, z: Complex, pads: list[int], value: complex = 0) -> Complex:
    pad = movement.RULES["constant_pad_nd"].function
    return Complex(pad(site, z.real, pads, value.real), pad(site, z.imag, pads, value.imag))


@RULES.define("add.Tensor sub.Tensor")
def _add(site: Site, a: Any, b: Any, alpha: float = 1) -> Complex:
    combine = ops.add if site.operator == "add" else ops.subtract
    b = b if alpha == 1 else _multiply(site, b, alpha)
    return Complex(*map(combine, _parts(site, a), _parts(site, b)))


@RULES.define("mul.Tensor mul.Scalar")
def _multiply(site: Site, a: Any, b: Any) -> Complex:
    if isinstance(a, Complex) and not isinstance(b, Complex | complex):
        return a.map(lambda part: part * b)
    (a_real, a_imag), (b_real, b_imag) = _parts(site, a), _parts(site, b)
    return Complex(a_real * b_real - a_imag * b_imag, a_real * b_imag + a_imag * b_real)


@RULES.define("div.Tensor div.Scalar")
def _divide(site: Site, a: Complex, b: Any) -> Complex:
    require(not isinstance(b, Complex | complex), "only a real divisor is supported; multiply by the conjugate first")
    return a.map(lambda part: part / b)


def _matrix(site: Site, transform: Callable[[torch.Tensor], torch.Tensor], size: int, unit: complex) -> Complex:
    """A transform is linear, so the rows of its matrix are what PyTorch makes of the unit vectors."""
    require(size <= _LONGEST_TRANSFORM, f"a transform may have at most {_LONGEST_TRANSFORM:,} points")
    rows = transform(torch.eye(size, dtype=torch.float64) * unit).resolve_conj().numpy()
    return Complex(site.tensor(rows.real), site.tensor(rows.imag))


def _along(axis: int, x: Tensor, matrix: Tensor) -> Tensor:
    return ops.moveaxis(ops.moveaxis(x, axis, -1) @ matrix, -1, axis)


@RULES.define("_fft_c2c")
def _complex_to_complex(site: Site, z: Complex, axes: list[int], scaling: int, forward: bool) -> Complex:
    for axis in axes:
        matrix = _matrix(site, lambda units: torch._fft_c2c(units, [1], scaling, forward), z.real.shape[axis], 1 + 0j)
        z = Complex(
            _along(axis, z.real, matrix.real) - _along(axis, z.imag, matrix.imag),
            _along(axis, z.real, matrix.imag) + _along(axis, z.imag, matrix.real),
        )
    return z


@RULES.define("_fft_r2c")
def _real_to_complex(site: Site, x: Tensor, axes: list[int], scaling: int, onesided: bool) -> Complex:
    *others, last = axes
    matrix = _matrix(site, lambda units: torch._fft_r2c(units, [1], scaling, onesided), x.shape[last], 1)
    return _complex_to_complex(site, matrix.map(lambda part: _along(last, x, part)), others, scaling, forward=True)


@RULES.define("_fft_c2r")
def _complex_to_real(site: Site, z: Complex, axes: list[int], scaling: int, length: int) -> Tensor:
    *others, last = axes
    z = _complex_to_complex(site, z, others, scaling, forward=False)
    for_real, for_imag = (
        _matrix(site, lambda units: torch._fft_c2r(units, [1], scaling, length), z.real.shape[last], unit).real
        for unit in (1 + 0j, 1j)
    )
    return _along(last, z.real, for_real) + _along(last, z.imag, for_imag)
