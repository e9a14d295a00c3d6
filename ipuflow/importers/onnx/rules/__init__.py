"""What each of ONNX's operators is in `ipu.ops`."""

from ipuflow.importers.onnx.rules import (
    arithmetic,
    attention,
    control,
    creation,
    indexing,
    movement,
    norms,
    packed,
    products,
    quantized,
    recurrent,
    reductions,
    resizing,
    signals,
    windows,
)
from ipuflow.importers.onnx.rules.attention import ATTENTION
from ipuflow.importers.onnx.rules.definition import Rule, Site
from ipuflow.importers.onnx.rules.packed import MATMUL_N_BITS

_MODULES = (
    arithmetic,
    attention,
    control,
    creation,
    indexing,
    movement,
    norms,
    packed,
    products,
    quantized,
    recurrent,
    reductions,
    resizing,
    signals,
    windows,
)
RULES: dict[str, Rule] = {operator: rule for module in _MODULES for operator, rule in module.RULES.items()}

__all__ = ["ATTENTION", "MATMUL_N_BITS", "RULES", "Rule", "Site"]
