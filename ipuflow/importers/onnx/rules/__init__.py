"""What each of ONNX's operators is in `ipu.ops`."""

from ipuflow.importers.onnx.rules import arithmetic, einsum, movement, norms, products, reductions, resizing, windows
from ipuflow.importers.onnx.rules.definition import Rule, Site
from ipuflow.importers.onnx.rules.products import ATTENTION

RULES: dict[str, Rule] = {
    operator: rule
    for module in (arithmetic, einsum, movement, norms, products, reductions, resizing, windows)
    for operator, rule in module.RULES.items()
}

__all__ = ["ATTENTION", "RULES", "Rule", "Site"]
