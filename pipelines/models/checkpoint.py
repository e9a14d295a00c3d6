"""What the FP32 reference reads of a language model."""

from ipuflow.llm.checkpoint import WeightFiles
from ipuflow.llm.config import read_config
from ipuflow.target.packing import Packing, quantize, unpack

__all__ = ["read_config", "read_weights"]


def read_weights(model, config, weights_format="float16"):
    """By name. For a packed format, each matrix has the values that quantising leaves it, rounded to FP16."""

    def rounded(weight):
        if weight.ndim == 1 or weights_format == "float16":
            return weight
        packing = Packing(weights_format, *weight.shape)
        return unpack(quantize(weight, packing), packing).astype("float16")

    return {name: rounded(weight) for name, weight in WeightFiles(model, config).items()}
