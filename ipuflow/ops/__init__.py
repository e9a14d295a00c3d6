"""Operators on tensors. Names and arguments are NumPy's, or else those of torch.nn.functional."""

from ipuflow.ops.elementwise import add, gelu
from ipuflow.ops.products import matmul

__all__ = ["add", "gelu", "matmul"]
