"""The user's parameters to those that the chip is sent. Their values compile nothing."""

from collections.abc import Mapping, Sequence

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.cache.artifacts import Artifact, stage
from ipuflow.passes.images.batch_norms import Folding
from ipuflow.target.dtypes import DataError


def prepared(parameters: Mapping[str, Artifact], foldings: Sequence[Folding]) -> dict[str, Artifact]:
    """Those that no batch norm is folded into are sent as they are."""
    sent = dict(parameters)
    for folding in foldings:
        given = {name: sent.pop(name) for name in folding.replaced}
        for name in folding.folded_filters, folding.folded_bias:
            sent[name] = prepare(name, folding, given)
    return sent


@stage
def prepare(name: str, folding: Folding, parameters: Mapping[str, AnyArray]) -> AnyArray:
    """The folded filters or their bias, worked out in float64 and rounded once."""
    filters = parameters[folding.filters]
    with np.errstate(all="ignore"):
        scale, shift = folding.options.scale_and_shift(*(parameters[own].astype(float) for own in folding.statistics))
        if name == folding.folded_filters:
            exact = filters * np.expand_dims(scale, tuple(range(1, filters.ndim)))
        else:
            exact = shift + scale * parameters[folding.bias].ravel() if folding.bias else shift
        folded: AnyArray = exact.astype(filters.dtype)
    if (np.isinf(folded) & np.isfinite(exact)).any():
        raise DataError(
            f'parameter "{folding.filters}" and its batch norm give a weight of {np.abs(exact).max():.3g}, which is '
            f"too large for {filters.dtype}; compute that layer in float32"
        )
    return folded
