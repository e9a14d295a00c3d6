"""Complex values, as pairs of real tensors, and the Fourier transforms that give and take them."""

from dataclasses import replace
from typing import Any

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.torch.rules import indexing, movement, reductions
from ipuflow.importers.torch.rules.definition import Rule, Rules, Site
from ipuflow.importers.torch.values import Complex
from ipuflow.ops.arrays.fourier import fourier_transform, real_signal

RULES = Rules()  # for the nodes that have a complex operand or result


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


def _signal(parts: list[Tensor], axis: int) -> Tensor:
    """As the transforms take it: (..., samples, parts)."""
    return ops.stack([ops.moveaxis(part, axis, -1).astype("float32") for part in parts], -1)


def _scaled(signal: Tensor, axis: int, size: int, scaling: int, inverse: bool) -> list[Tensor]:
    """Its parts. PyTorch divides by 1, by the root of the size or by the size; our inverse has divided by the size."""
    factor = size ** (int(inverse) - scaling / 2)
    signal = signal if factor == 1 else signal * factor
    return [ops.moveaxis(signal[..., part], -1, axis) for part in range(signal.shape[-1])]


@RULES.define("_fft_c2c")
def _complex_to_complex(site: Site, z: Complex, axes: list[int], scaling: int, forward: bool) -> Complex:
    for axis in axes:
        size = z.real.shape[axis]
        spectrum = fourier_transform(_signal([z.real, z.imag], axis), size, size, inverse=not forward)
        z = Complex(*_scaled(spectrum, axis, size, scaling, inverse=not forward))
    return z


@RULES.define("_fft_r2c")
def _real_to_complex(site: Site, x: Tensor, axes: list[int], scaling: int, onesided: bool) -> Complex:
    *others, last = axes
    spectrum = fourier_transform(_signal([x], last), x.shape[last], site.shape[last])
    z = Complex(*_scaled(spectrum, last, x.shape[last], scaling, inverse=False))
    return _complex_to_complex(site, z, others, scaling, forward=True)


@RULES.define("_fft_c2r")
def _complex_to_real(site: Site, z: Complex, axes: list[int], scaling: int, size: int) -> Tensor:
    *others, last = axes
    z = _complex_to_complex(site, z, others, scaling, forward=False)
    (samples,) = _scaled(real_signal(_signal([z.real, z.imag], last), size), last, size, scaling, inverse=True)
    return samples
