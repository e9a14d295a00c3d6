"""Identity matrices and random numbers. Those are drawn from the session's seed, and not from the node's."""

from ipuflow import ops
from ipuflow.graph.tensor import Tensor
from ipuflow.importers.onnx.rules.definition import Either, Rules, Site

RULES = Rules()


@RULES.define("EyeLike", either=[0])
def _eye(site: Site, like: Either, k: int = 0, dtype: int = 0) -> Tensor:
    return ops.tril(ops.triu(ops.full(site.graph, site.shape, True), k), k)


@RULES.define("RandomUniform", "RandomUniformLike", either=[0])
def _uniform(site: Site, like: Either | None = None, low: float = 0.0, high: float = 1.0, **unused: object) -> Tensor:
    return ops.uniform(site.graph, site.shape, site.dtype, low, high)


@RULES.define("RandomNormal", "RandomNormalLike", either=[0])
def _normal(site: Site, like: Either | None = None, mean: float = 0.0, scale: float = 1.0, **unused: object) -> Tensor:
    return ops.normal(site.graph, site.shape, site.dtype, mean, scale)


@RULES.define("Bernoulli")
def _bernoulli(site: Site, probabilities: Tensor, **unused: object) -> Tensor:
    """Its function body has the comparison the wrong way round."""
    return ops.uniform(site.graph, site.shape) < probabilities
