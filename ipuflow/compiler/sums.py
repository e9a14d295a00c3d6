"""Adding up the parts of a product's sums."""

from ipuflow.compiler.builder import Builder
from ipuflow.compiler.plan import Sharded
from ipuflow.tensors import SHORT_NAMES


def add_up(builder: Builder, result: Sharded, terms: Sharded, parts: int) -> None:
    """Sum over a leading axis that each tile holds whole, and convert to the result's dtype."""
    kernel = f"sum_{SHORT_NAMES[terms.dtype]}_to_{SHORT_NAMES[result.dtype]}"
    strips = result.layout.block[result.layout.minor] if parts > 1 else 1
    builder.call_on_shards(kernel, [result, terms], result.layout.lines // strips, strips, parts)
