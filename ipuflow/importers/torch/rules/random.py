"""Random numbers. They come from the tiles' generators, so they have PyTorch's distributions, and not its values."""

from typing import Any

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.torch.rules.definition import Operand, Rules, Site

RULES = Rules()
_MOST_CHOICES = 2**24  # that a random float32 can tell apart


@RULES.define("rand rand_like", reads_only_shape=True, either=[0])
def _rand(site: Site, size: object, generator: object = None) -> Tensor:
    return ops.uniform(site.graph, site.shape, site.dtype)


@RULES.define("randn randn_like", reads_only_shape=True, either=[0])
def _randn(site: Site, size: object, generator: object = None) -> Tensor:
    return ops.normal(site.graph, site.shape, site.dtype)


@RULES.define("uniform", reads_only_shape=True, either=[0])
def _uniform(site: Site, like: object, low: float = 0, high: float = 1, generator: object = None) -> Tensor:
    return ops.uniform(site.graph, site.shape, site.dtype, low=low, high=high)


@RULES.define("normal_functional", reads_only_shape=True, either=[0])
def _normal_like(site: Site, like: object, mean: float = 0, std: float = 1, generator: object = None) -> Tensor:
    return _normal(site, mean, std)


@RULES.define("normal")
def _normal(site: Site, mean: Operand, std: Operand = 1, size: object = None, generator: object = None) -> Tensor:
    return ops.normal(site.graph, site.shape, site.dtype) * std + mean


@RULES.define("randint.default randint.low")
def _randint(site: Site, *limits_and_size: Any) -> Tensor:
    return _whole_numbers(site, range(*limits_and_size[:-1]))


@RULES.define("randint_like.default randint_like.low_dtype", reads_only_shape=True, either=[0])
def _randint_like(site: Site, like: object, *limits: int) -> Tensor:
    return _whole_numbers(site, range(*limits))


def _whole_numbers(site: Site, choices: range) -> Tensor:
    require(len(choices) <= _MOST_CHOICES, f"it can choose among at most {_MOST_CHOICES:,} numbers")
    drawn = ops.uniform(site.graph, site.shape, high=len(choices)).astype("int32")
    return ops.minimum(drawn, len(choices) - 1) + choices.start


@RULES.define("randperm.default")
def _permutation(site: Site, count: int) -> Tensor:
    return ops.argsort(ops.uniform(site.graph, site.shape))


@RULES.define("bernoulli.p bernoulli.Tensor", reads_only_shape=True, either=[0])
def _bernoulli(site: Site, like: object, p: Operand, generator: object = None) -> Tensor:
    return ops.uniform(site.graph, site.shape) < p


@RULES.define("native_dropout")
def _dropout(site: Site, x: Tensor, p: float, train: bool | None) -> list[Tensor]:
    if train is False:
        return [x, ops.full(site.graph, x.shape, True)]
    if 1 not in site.wanted:
        return [ops.dropout(x, p)]
    is_kept = _bernoulli(site, x, 1 - p)
    return [x * is_kept * (1 / (1 - p) if p < 1 else 0), is_kept]
