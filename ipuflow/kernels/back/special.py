"""Instruction sequences that are written out by hand."""

import re
from collections.abc import Sequence

from ipuflow.formats import error_codes
from ipuflow.kernels.back.machine import MachineOp, Slot, VirtualRegister
from ipuflow.kernels.front.inline import InlineInstruction
from ipuflow.kernels.ir import Affine, MemoryRange, SsaBuilder, SsaNode
from ipuflow.target.dtypes import FLOAT8_FORMATS

_WORKER_NUMBER_MASK = 7
FLOAT8_CONVERSIONS = ("f8v2tof16", "f8v4tof16", "f16v2tof8", "f16v8tof8")  # the `data` of their nodes is the dtype

# Each vector is stored three bundles after it was loaded. The odd lag lets an interleaved array be updated in place.
_STREAM = """{prepare}
{load_0}
{{ {load_1} ; {even} }}
{{ {load_2} ; {odd} }}
{pack}
{{ rpt {pairs}, 1 ; fnop }}
{{ {move}, {result_0}, {pointers} ; {even} }}
{{ {move}, {result_1}, {pointers} ; {odd} }}
{{ st64pace {result_0}, {pointers} ; {even} }}
{{ st64pace {result_1}, {pointers} ; {odd} }}
st64pace {result_0}, {pointers}"""


def worker_number(slot: Slot) -> list[MachineOp]:
    status = slot if slot.variable.number is not None else VirtualRegister("m").whole
    return [
        MachineOp("get {0}, $WSR", [status], can_repeat=False),
        MachineOp(f"and {{0}}, {{1}}, {_WORKER_NUMBER_MASK}", [slot], [status]),
    ]


def accumulate(op: str, results: Sequence[Slot], operands: Sequence[Slot], sums: Slot) -> MachineOp:
    """Each of these reads and writes the accumulators, so they keep their order."""
    text = {"scale": "uput $TAS, {1}", "axpy": "f32v2axpy {0}, {2}, {3}", "mac": "f32v2mac {1}, {2}"}[op]
    return MachineOp(text, [*results, sums], [*operands, sums], "aux", can_repeat=op != "scale")


def float8_formats(b: SsaBuilder) -> list[str]:
    """The dtypes that a kernel converts to or from."""
    return sorted({node.data for block in b.blocks for node in block.nodes if node.op in FLOAT8_CONVERSIONS})


def float8_setup(b: SsaBuilder) -> list[str]:
    """The supervisor's lines that give the workers an FP8 format and no scale, if they need them."""
    formats = float8_formats(b)
    if not formats:
        return []
    return [f"setzi $m1, {_format_bits(formats[0])}", "put $FP_ISCL, $mzero", "put $FP_INFMT, $m1"]


def convert_float8(node: SsaNode, result: Slot, source: Slot, sets_format: bool) -> list[MachineOp]:
    """A kernel that has both formats sets the format for each conversion."""
    if not sets_format:
        return [MachineOp(f"{node.op} {{0}}, {{1}}", [result], [source], "aux")]
    bits = VirtualRegister("a").whole
    text = f"uput $FP_NFMT, {{2}}\n{node.op} {{0}}, {{1}}"
    return [
        MachineOp(f"setzi {{0}}, {_format_bits(node.data)}", [bits], (), "aux"),
        MachineOp(text, [result], [source, bits], "alone", can_repeat=False),
    ]


def _format_bits(dtype: str) -> int:
    """One is for the weights and one for registers. Graphcore's code sets both for a conversion."""
    return 0b11 * FLOAT8_FORMATS[dtype].selector


def raise_error(words: Sequence[Slot], caller_at: int) -> MachineOp:
    """The words go through scratch memory, since any of them may be in a register that another is to be put in."""
    stores = [f"st32 {{{number}}}, $mworker_base, {number}" for number in range(len(words))]
    loads = [f"ld32 $m{number}, $mworker_base, {number}" for number in range(len(words))]
    lines = [*stores, *loads, f"ld32 $m{len(words)}, $mvertex_base, {caller_at // 4}", f"bri {error_codes.ROUTINE}"]
    return MachineOp("\n".join(lines), (), words, "alone", can_repeat=False)


def inline(line: InlineInstruction, operands: Sequence[Slot], node: SsaNode) -> MachineOp:
    order = [*line.writes, *line.reads]
    return MachineOp(
        re.sub(r"\{(\d+)\}", lambda found: f"{{{order.index(int(found[1]))}}}", line.text),
        [operands[write] for write in line.writes],
        [operands[read] for read in line.reads],
        "aux" if line.form.is_aux else "main",
        line.form.slots,
        place=MemoryRange(-1, Affine.of(node), 4) if line.reaches_memory else None,
        stores=line.stores,
        is_ordered=True,
        can_repeat=line.form.can_repeat,
    )


def stream(instruction: str, loads: int, reads: Sequence[Slot]) -> list[MachineOp]:
    """`reads` are (passes - 3) / 2, the pointer to store through, those to load through, and any other operand."""
    loaded, pointers, even = (
        VirtualRegister(*shape, is_pinned=True).whole for shape in (("a", 2 * loads), ("m", 2), ("a", 2))
    )
    # An axpy gives its result one instruction late, which provides the lag that a second register gives the others.
    is_axpy = "axpy" in instruction
    odd = even if is_axpy else VirtualRegister("a", 2, is_pinned=True).whole
    temporaries = [loaded, loaded.part(0, 2), loaded.part(2 * loads - 2, 2), pointers, pointers.part(0), even, odd]
    both, first, second, packed, low, result_0, result_1, pairs, out, *rest = (
        f"{{{at}}}" for at in range(len(temporaries) + len(reads))
    )
    sources = rest[:loads]
    other = rest[-1]
    paced = f"{packed}+=, $mzero, 0"
    if loads == 2:
        prepare = [f"tapack {packed}, {sources[0]}, {sources[1]}, {out}"]
        pack = ""
        early = [f"ld2x64pace {first}, {second}, {paced}"] * 3
        move = f"ld2xst64pace {both}"
    else:
        prepare = []
        pack = f"add {low}, {sources[0]}, 24\ntapack {packed}, {low}, $mzero, {out}"
        early = [f"ld64 {first}, {sources[0]}, {at}" for at in range(3)]
        move = f"ldst64pace {first}"
    steps = [instruction.format(result=into, first=first, second=second, other=other) for into in (result_0, result_1)]
    text = (
        _STREAM.replace("{{", "{{{{")
        .replace("}}", "}}}}")
        .format(
            prepare="\n".join([*prepare, f"uput $TAS, {other}"] if is_axpy else prepare),
            **{f"load_{at}": load for at, load in enumerate(early)},
            even=steps[0],
            odd=steps[1],
            result_0=result_0,
            result_1=result_1,
            pack=pack,
            pairs=pairs,
            move=move,
            pointers=paced,
        )
    )
    # The temporaries are alive beforehand, so that none shares a register with an operand.
    return [MachineOp("", temporaries), MachineOp(text, temporaries, [*reads, *temporaries], "alone", can_repeat=False)]
