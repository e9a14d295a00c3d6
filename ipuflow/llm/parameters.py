"""The graph's parameters: which of a checkpoint's weights each holds, and in what format."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.base.errors import Error
from ipuflow.cache.artifacts import Aside, stage
from ipuflow.cache.executor import executor_for
from ipuflow.ir.types import Shape, TensorType
from ipuflow.llm.checkpoint import WeightFiles
from ipuflow.llm.config import EMBEDDING, FINAL_NORM, HEAD, Config
from ipuflow.target.dtypes import DataError, stored_size
from ipuflow.target.packing import BITS, Packing, quantize

FORMATS = ("float16", *BITS)

# Products that read the same values are done as one.
_JOINED = {
    "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "out": ("self_attn.o_proj",),
    "gate_up": ("mlp.gate_proj", "mlp.up_proj"),
    "down": ("mlp.down_proj",),
    "attention_norm": ("input_layernorm",),
    "mlp_norm": ("post_attention_layernorm",),
    "query_norm": ("self_attn.q_norm",),
    "key_norm": ("self_attn.k_norm",),
}


class Weight(NamedTuple):
    """One parameter."""

    sources: tuple[str, ...]  # the checkpoint's weights that it holds, end to end
    type: TensorType
    packing: Packing | None

    @property
    def nbytes(self) -> int:
        return self.type.size * stored_size(self.type.dtype)

    def read(self, checkpoint: Mapping[str, AnyArray]) -> AnyArray:
        """Its value, converted from the checkpoint's."""
        parts = [checkpoint[name] for name in self.sources]
        if len({part.dtype for part in parts}) > 1:
            parts = [part.astype(np.float32) for part in parts]
        joined = np.concatenate(parts) if len(parts) > 1 else parts[0]
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                return quantize(joined, self.packing) if self.packing else _finite(joined.astype(self.type.dtype))
        except DataError:
            names = " or ".join(self.sources)
            raise Error(f"{names} has a value beyond FP16's 65,504, or a NaN; use another model") from None


def _finite(values: AnyArray) -> AnyArray:
    if not np.isfinite(values).all():
        raise DataError("a weight is not finite")
    return values


def packed_values(checkpoint: WeightFiles, config: Config, weights_format: str) -> dict[Weight, AnyArray]:
    """The values of the parameters that are packed, from a cached stage. The others are quicker to read again."""
    groups = [layer_weights(config, weights_format, layer) for layer in range(config.layers)]
    groups.append(outer_weights(config, weights_format))
    weights = [weight for group in groups for weight in group.values() if weight.packing]
    if not weights:
        return {}
    packed = pack_weights(weights, Aside(checkpoint, "the checkpoint"), checkpoint.digests())
    (values,) = executor_for(None).values([packed], writable=False)
    return dict(zip(weights, values, strict=True))


@stage
def pack_weights(weights: Sequence[Weight], checkpoint: WeightFiles, digests: object) -> list[AnyArray]:
    """The `digests` stand for the checkpoint in the key, so that only one of its tensors is in memory at a time."""
    return [weight.read(checkpoint) for weight in weights]


def layer_weights(config: Config, weights_format: str, layer: int) -> dict[str, Weight]:
    """By names such as "qkv.weight" and "qkv.bias"."""
    shapes = config.layer_shapes()
    weights = {}
    for name, parts in _JOINED.items():
        for kind in ("weight", "bias"):
            sources = [f"{part}.{kind}" for part in parts]
            if sources[0] in shapes:
                shape = (sum(shapes[source][0] for source in sources), *shapes[sources[0]][1:])
                full_names = tuple(f"model.layers.{layer}.{source}" for source in sources)
                weights[f"{name}.{kind}"] = _weight(full_names, shape, weights_format)
    return weights


def outer_weights(config: Config, weights_format: str) -> dict[str, Weight]:
    """Those before and after the layers."""
    table = (config.words, config.width)
    weights = {"embedding": _weight((EMBEDDING,), table, weights_format)}
    if not config.is_tied:
        weights["head"] = _weight((HEAD,), table, weights_format)
    return weights | {"norm": _weight((FINAL_NORM,), (config.width,), weights_format)}


def _weight(sources: tuple[str, ...], shape: Shape, weights_format: str) -> Weight:
    """Only matrices are packed."""
    if len(shape) == 2 and weights_format in BITS:
        columns, inner = shape
        packing = Packing(weights_format, columns, inner)
        return Weight(sources, TensorType(packing.shape, "uint16"), packing)
    return Weight(sources, TensorType(shape, "float32" if sources[0].endswith(".bias") else "float16"), None)
