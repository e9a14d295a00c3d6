"""A total that only some passes add to takes a masked term, which is cheaper than choosing between two totals."""

from ipuflow.kernels.ir import SsaBuilder, SsaNode

_NEGATIVE_ZERO = 0x80000000
_RUNNING = ("phi", "lane", "or", "or64")  # what the earlier total of a sum is likely to be


def mask_terms(b: SsaBuilder) -> None:
    """`where(test, x + t, x)` is `x + where(test, t, 0)` unless x is -0, and likewise for a difference."""
    cleared: set[SsaNode] = set()
    for block in (block for block in b.blocks if block.loops):
        for node in list(block.nodes):
            if not (found := _conditional_step(node)):
                continue
            step, total, masking, mask = found
            if step.op.endswith("add") and not _is_never_negative_zero(total, cleared):
                continue
            term = step.args[1] if step.args[0] is total else step.args[0]
            masked = b.make(masking, (term, mask), "a", node.width)
            masked.block = block
            block.nodes.insert(block.nodes.index(node), masked)
            node.op = step.op
            node.args = (total, masked)


def _conditional_step(node: SsaNode) -> tuple[SsaNode, SsaNode, str, SsaNode] | None:
    """If the node picks a sum or the total that it was made from: these two, and the logic that selects the sum."""
    if node.op not in ("or", "or64") or node.file != "a":
        return None
    if sorted(part.op.removesuffix("64") for part in node.args) != ["and", "andc"]:
        return None
    for stepped, kept in (node.args, node.args[::-1]):
        (step, mask), (total, other_mask) = stepped.args, kept.args
        if mask is other_mask and step.data is None and total in _totals_of(step):
            return step, total, stepped.op, mask
    return None


def _totals_of(step: SsaNode) -> tuple[SsaNode, ...]:
    if step.op in ("f32add", "f32v2add"):
        return step.args
    return step.args[:1] if step.op in ("f32sub", "f32v2sub") else ()


def _is_never_negative_zero(total: SsaNode, cleared: set[SsaNode]) -> bool:
    """A sum is -0 only if both its terms are, so a total is not if it starts from another constant.

    `cleared` has the nodes for which that is known already, and gains those that are met here.
    """
    pending = [total]
    seen = {total}
    while pending:
        node = pending.pop()
        if node.op == "constant" and _NEGATIVE_ZERO not in divmod(node.data, 1 << 32):
            continue
        if found := _conditional_step(node):
            earlier = [found[1]]
        elif node.op in ("phi", "copy", "pack", "lane"):
            earlier = list(node.args)
        else:
            earlier = [part for part in _totals_of(node) if part.op in _RUNNING or _totals_of(part)][:1]
        if not earlier:
            return False
        pending += (part for part in earlier if part not in seen and part not in cleared)
        seen.update(earlier)
    cleared |= seen
    return True
