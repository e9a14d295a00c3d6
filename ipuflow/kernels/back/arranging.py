"""Arranging blocks whose registers are chosen, so that fewer slots go to jumps and more instructions find a partner."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from ipuflow.kernels.back.bundling import bundle, registers_of
from ipuflow.kernels.back.machine import OPPOSITE_BRANCHES, Code, MachineOp
from ipuflow.kernels.ir import Affine, MemoryRange

_BRANCHES = ("branch", "count_down")
_MOST_COPIED = 6  # instructions of a block that is copied to save the jumps to it
_MOST_COPIED_TO_RARE = 16
_MOST_OVERLAPPED = 16  # at either end of a loop's body


def in_order(codes: Sequence[Code]) -> list[Code]:
    """The blocks that do something, from the entry, with the rare ones last."""
    for code in codes:
        code.successors = [_destination(successor) for successor in code.successors]
    entry = _destination(codes[0])
    wanted = {entry, *(successor for code in codes for successor in code.successors)}
    kept = sorted((code for code in codes if code in wanted), key=lambda code: code.is_rare)
    return kept if kept[0] is entry else [Code(0, [], [entry]), *kept]


def _destination(code: Code) -> Code:
    """Where control ends up, after any empty blocks."""
    seen = {code}
    while not code.ops and len(code.successors) == 1 and code.successors[0] not in seen:
        code = code.successors[0]
        seen.add(code)
    return code


def rearranged(codes: list[Code]) -> list[Code]:
    codes = _with_ways_back(_joined(codes))
    _copy_short_targets(codes)
    codes = _joined(in_order(codes))
    latches = [
        code
        for position, code in enumerate(codes)
        if code.successors[1:] and not code.is_rare and code.successors[0] in codes[: position + 1]
    ]
    latch_counts = Counter(latch.successors[0] for latch in latches)
    for latch in [latch for latch in latches if latch_counts[latch.successors[0]] == 1]:
        _overlap_passes(codes, latch)
    return codes


def _joined(codes: Sequence[Code]) -> list[Code]:
    """A block that only the one before it leads to becomes part of that."""
    entries = Counter(successor for code in codes for successor in code.successors)
    kept = [codes[0]]
    for code in (code for code in codes[1:] if entries[code]):
        if kept[-1].successors == [code] and entries[code] == 1:
            kept[-1].ops = [*kept[-1].ops, *code.ops]
            kept[-1].successors = code.successors
        else:
            kept.append(code)
    return kept


def _with_ways_back(codes: list[Code]) -> list[Code]:
    """Give each branch out of rare code an empty block, into which its target can be copied."""
    added = []
    for code in (code for code in codes if code.is_rare and code.successors[1:]):
        for position, target in enumerate(code.successors):
            if not target.is_rare:
                added.append(Code(code.depth, [], [target], runs=0, is_rare=True))
                code.successors[position] = added[-1]
    return [*codes, *added]


def _copy_short_targets(codes: Sequence[Code]) -> None:
    """A jump to a short block that branches, such as the end of a loop or a `while`'s test, becomes a copy of it."""
    for code, following in zip(codes, [*codes[1:], None], strict=True):
        if len(code.successors) != 1 or (target := code.successors[0]) is following or len(target.successors) != 2:
            continue
        # A copy in rare code lets the target join the block before it.
        if len(target.ops) <= (_MOST_COPIED_TO_RARE if code.is_rare else _MOST_COPIED) and all(
            op.lane != "alone" for op in target.ops
        ):
            *ops, branch = target.ops
            taken, other = target.successors
            if other.runs > taken.runs and branch.text in OPPOSITE_BRANCHES:
                branch = replace(branch, text=OPPOSITE_BRANCHES[branch.text])
                taken, other = other, taken
            code.ops = [*code.ops, *ops, branch]
            code.successors = [taken, other]
            target.runs = max(target.runs - code.runs, 0)


def _is_movable(op: MachineOp) -> bool:
    return op.lane != "alone" and op.role not in _BRANCHES


def _overlap_passes(codes: list[Code], latch: Code) -> None:
    """Take the branch back early, to a block in which the end of one pass is bundled with the start of the next."""
    header, after = latch.successors
    branch = latch.ops[-1]
    start = list(takewhile(_is_movable, header.ops[:_MOST_OVERLAPPED]))
    free = latch.ops[len(start) if latch is header else 0 : -1]
    end = list(takewhile(_is_movable, reversed(free[-_MOST_OVERLAPPED:])))[::-1]
    if not start or not end or header is codes[0] or latch.runs < 3 * after.runs:
        return
    following = [_in_next_pass(op) for op in start]
    bundles = bundle(end)
    fewest = len(bundle([*end, branch])) + len(bundle(start))
    best = None
    for cut in range(len(bundles)):
        early = {op for pair in bundles[:cut] for op in pair}
        late = [op for op in end if op not in early]
        kept = [op for op in end if op in early]
        length = len(bundle([*kept, branch])) + len(bundle([*late, *following]))
        if length < fewest and _may_come_after(branch, late):
            fewest = length
            best = kept, late
    if best is None:
        return
    kept, late = best
    latch.ops = [*latch.ops[: -1 - len(end)], *kept, branch]
    rest = replace(header, ops=header.ops[len(start) :])
    again = Code(header.depth, [*late, *following], [rest], runs=latch.runs - after.runs)
    ending = Code(after.depth, late, [after], runs=after.runs)
    latch = rest if latch is header else latch
    latch.successors = [again, ending]
    header.ops = start
    header.successors = [rest]
    header.runs -= again.runs
    codes.insert(codes.index(header) + 1, again)
    codes.insert(codes.index(again) + 1, rest)
    codes.insert(codes.index(latch) + 1, ending)


def _in_next_pass(op: MachineOp) -> MachineOp:
    """Its address cannot be compared with those of the pass before."""
    return replace(op, place=MemoryRange(op.place.arrays, Affine(), op.place.size)) if op.place else op


def _may_come_after(branch: MachineOp, ops: Sequence[MachineOp]) -> bool:
    written = {register for op in ops for register in registers_of(op.writes)}
    read = {register for op in ops for register in registers_of(op.reads)}
    return written.isdisjoint(registers_of(branch.reads)) and (written | read).isdisjoint(registers_of(branch.writes))
