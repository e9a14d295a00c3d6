"""About how many cycles a kernel would take if its instructions were scheduled well. It is quick to work out."""

from collections import Counter
from collections.abc import Sequence

from ipuflow.kernels.ir import MOST_REPEATS, BasicBlock, SsaBuilder, SsaNode
from ipuflow.target.chip import WORKERS
from ipuflow.target.isa.forms import forms_by_mnemonic

_REGISTERS = {"a": 8, "m": 12}
_FREE = ("argument", "copy", "lane", "result", "pack")
_MAIN_SLOTS = {"select": 2, "to_a": 2, "worker": 2, "barrier": 8, "stream": 12}
_LOOP_START = 3  # slots that no instruction of the passes fills
_LONG_LOOP_START = 9  # where one `rpt` may not hold the count
# The share of the less busy lane's instructions that find no partner, in a loop of one block and elsewhere.
_UNPAIRED_IN_LOOP = 0.1
_UNPAIRED = 0.4


def estimated_cycles(b: SsaBuilder) -> float:
    headers = {loop.header: loop for loop in b.loops}
    latches = {loop.latch: loop for loop in b.loops if loop.count}
    slots = 0.0
    for block in (block for block in b.blocks if not block.is_rare):
        main, aux = _lane_slots(block)
        loop = latches.get(block)
        is_whole_loop = loop is not None and loop is headers.get(block)
        main += sum(_spill_slots(block, file, is_whole_loop) for file in _REGISTERS)
        if loop and is_whole_loop:
            start = _LONG_LOOP_START if loop.count and loop.count.high > MOST_REPEATS else _LOOP_START
            slots += block.runs / max(loop.expected_passes, 1) * (start + len(loop.cursors))
        elif block.successors[1:] or (block.successors and block.successors[0].predecessors[-1] is not block):
            main += 1
        unpaired = _UNPAIRED_IN_LOOP if is_whole_loop else _UNPAIRED
        slots += block.runs * (max(main, aux) + unpaired * min(main, aux))
    return WORKERS * slots


def _lane_slots(block: BasicBlock) -> tuple[float, float]:
    slots = Counter[str]()
    packed = Counter(word for node in block.nodes if node.op == "pack" for word in node.args)
    for node in block.nodes:
        if node.op == "pack":
            slots["a"] += _moves_to_pack(block, node, packed)
        elif node.op in ("axpy", "mac", "scale"):
            slots["a"] += 1
        elif node.file == "a" and node.op not in (*_FREE, "load", "to_a"):
            forms = forms_by_mnemonic().get(node.op)
            slots["a"] += forms[0].slots if forms else 1
        elif node.op not in _FREE:
            slots["m"] += _MAIN_SLOTS.get(node.op, 1)
    for phi in block.phis:
        slots[phi.file] += _outlives_its_successor(block.nodes, phi)
    return slots["m"], slots["a"]


def _moves_to_pack(block: BasicBlock, pack: SsaNode, packed: Counter[SsaNode]) -> int:
    """A word can be made where one pair needs it."""
    low, high = pack.args
    if low.op == high.op == "lane":
        return 1
    moves = sum(word.block is not block or word.op == "lane" for word in pack.args)
    return max(moves, int(packed[low] > 1 or packed[high] > 1))


def _outlives_its_successor(nodes: Sequence[SsaNode], phi: SsaNode) -> bool:
    """Whether a variable is still needed when its next value is made, so that a move must hand that on."""
    following = phi.args[-1]
    while following.op == "copy" and following in nodes:
        following = following.args[0]
    if following not in nodes:
        return following.op == "phi" and following.block is phi.block
    aliases = {phi, *(node for node in nodes if node.op == "copy" and node.args[0] is phi)}
    return any(not aliases.isdisjoint(node.args) for node in nodes[nodes.index(following) + 1 :] if node.op != "copy")


def _spill_slots(block: BasicBlock, file: str, keeps_inputs: bool) -> float:
    """The loads of what comes from outside the block and finds no register, and the spills of its own values."""
    operands = [argument for node in block.nodes for argument in set(node.args) if argument.file == file]
    is_immediate = [argument.op == "constant" and (file == "m" or not argument.data) for argument in operands]
    uses = Counter(operand for operand, is_held in zip(operands, is_immediate, strict=True) if not is_held)
    inputs = Counter({node: count for node, count in uses.items() if node.block is not block or node.op == "phi"})
    alive = 0
    most = 0
    for node in block.nodes:
        for argument in set(node.args):
            uses[argument] -= 1
            if argument.file == file and argument.block is block and argument not in inputs and not uses[argument]:
                alive -= argument.width
        alive += node.width if node.file == file and uses[node] else 0
        most = max(most, alive)
    room = _REGISTERS[file] - most
    slots = max(-room, 0) * 1.5
    for node, count in sorted(inputs.items(), key=lambda item: -item[1] / item[0].width):
        if room >= node.width and (keeps_inputs or node.op != "constant"):
            room -= node.width
        else:
            slots += (1 + count) / 2 + (node.op == "phi" and node.block is block)
    return slots
