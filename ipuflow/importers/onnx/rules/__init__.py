"""What each of ONNX's operators is in `ipu.ops`."""

from ipuflow.importers.onnx.rules import arithmetic, movement, norms, products, reductions, windows  # noqa: F401
from ipuflow.importers.onnx.rules.definition import RULES, Rule, Site
from ipuflow.importers.onnx.rules.products import ATTENTION

__all__ = ["ATTENTION", "RULES", "Rule", "Site"]
