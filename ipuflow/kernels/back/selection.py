"""From nodes to instructions."""

from collections.abc import Callable, Hashable
from functools import partial

from ipuflow.formats.watch_tables import AccessKind
from ipuflow.kernels.back import special
from ipuflow.kernels.back.listing import watched_access
from ipuflow.kernels.back.machine import (
    Addressing,
    Code,
    HardwareLoop,
    MachineOp,
    Slot,
    VirtualRegister,
    Watched,
    access_op,
    copy,
    integer_constant,
    slots_of,
)
from ipuflow.kernels.back.mnemonics import immediate, load_mnemonic, shuffle_for
from ipuflow.kernels.back.stepping import CursorLoop
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.ir import MOST_REPEATS, WORD, BasicBlock, MemoryRange, SsaBuilder, SsaLoop, SsaNode
from ipuflow.target.isa.registers import ZERO

_MOST_IMMEDIATE_REPEATS = 0xFFF
LONGEST_REPEAT = 256
_LONGEST_OVERLAP = 64  # past this, overlapping saves too little to pay for a second copy of the body


class Selector:
    def __init__(self, b: SsaBuilder, may_repeat: bool, is_users: bool) -> None:
        self.b = b
        self.is_users = is_users
        self.may_repeat = may_repeat
        self.codes = {block: Code.of(block, is_users) for block in b.blocks}
        self.block = b.blocks[0]
        self.ops = self.codes[b.blocks[0]].ops
        self.homes: dict[SsaNode, Slot] = {}
        self._incoming: dict[SsaNode, Slot] = {}  # what each phi's predecessors write
        self._made: dict[Hashable, Slot] = {}
        self.cursor_loops: list[CursorLoop] = []
        self._sums = VirtualRegister("e", number=0).whole
        self._pool: dict[tuple[int, int], int] = {}
        users = [node for block in b.blocks for node in (*block.phis, *block.nodes) if node.op != "lane"]
        self._used_whole = {argument for node in users for argument in node.args}
        self._used_whole |= {argument.args[0] for node in users if shuffle_for(node) for argument in node.args}
        self._mixes_float8_formats = len(special.float8_formats(b)) > 1
        self.inline_operands: dict[SsaNode, list[Slot]] = {}

    def select(self) -> list[Code]:
        preheaders = {loop.preheader: loop for loop in self.b.loops if loop.count}
        latches = {loop.latch: loop for loop in self.b.loops if loop.count}
        for block, code in self.codes.items():
            self.block = block
            self.ops = code.ops
            code.successors = [self.codes[successor] for successor in block.successors]
            for phi in block.phis:
                self.ops.append(copy(self.new(phi), self._incoming_of(phi)))
            for node in block.nodes:
                count = len(self.ops)
                self._select(node)
                for op in self.ops[count:]:
                    op.rank = node.number
            self._hand_on(block)
            if block in preheaders:
                for cursor in preheaders[block].cursors:
                    self.move(self.new(cursor), cursor.args[0])
            if block in latches:
                self._close_loop(latches[block])
            elif block.test:
                mnemonic = "brneg" if block.tests_sign else "brnz"
                self.ops.append(MachineOp(mnemonic, (), [self.slot(block.test)], role="branch"))
        self._drop_unused_counts()
        return list(self.codes.values())

    def _drop_unused_counts(self) -> None:
        """A loop has both its count and one less at hand, and needs only one of them."""
        read = {slot.variable for code in self.codes.values() for op in code.ops for slot in op.reads}
        counts = (node for loop in self.b.loops for node in (loop.count, loop.further) if node in self.homes)
        unused = {self.homes[node].variable for node in counts if node and node.op == "add"} - read
        for code in self.codes.values():
            code.ops = [op for op in code.ops if not (op.writes and op.writes[0].variable in unused)]

    def new(self, node: SsaNode) -> Slot:
        slot = self.homes[node] = VirtualRegister(node.file, node.width).whole
        return slot

    def slot(self, node: SsaNode) -> Slot:
        if node.op == "fixed":
            return self._made.setdefault(node, VirtualRegister("m", 1, node.data).whole)
        if node.op == "constant" and node.data == 0:
            return self._made.setdefault(node, VirtualRegister(node.file, node.width, ZERO + 1 - node.width).whole)
        if (remake := self._recipe(node)) is None:
            return self.homes[node]
        # Arguments are fetched before the outermost loop; constants that every pass uses, before the innermost.
        loops = self.block.loops
        home = self.block
        if loops and node.op == "argument":
            home = loops[0].preheader
        elif loops and loops[-1].latch and self.block.bit & loops[-1].latch.dominators:
            home = loops[-1].preheader
        # A constant that is made again in a loop should be loaded there, however it is made outside.
        key = (node, home, self.is_users and node.file == "a" and node.op == "constant" and bool(loops))
        if key not in self._made:
            slot = self._made[key] = VirtualRegister(node.file, node.width, remake=remake).whole
            self.codes[home].ops += remake(slot)
        return self._made[key]

    def move(self, target: Slot, node: SsaNode) -> None:
        remake = self._recipe(node)
        self.ops += remake(target) if remake else [copy(target, self.slot(node))]

    def _recipe(self, node: SsaNode) -> Callable[[Slot], list[MachineOp]] | None:
        if node.op == "argument":
            offset, size = node.data
            return lambda slot: [MachineOp(f"{load_mnemonic(size)} {{0}}, $mvertex_base, {offset // size}", [slot])]
        return partial(self._make_constant, node.data, bool(self.block.loops)) if node.op == "constant" else None

    def _make_constant(self, bits: int, is_in_loop: bool, slot: Slot) -> list[MachineOp]:
        if slot.variable.file == "m":
            return integer_constant(bits, slot)
        if bits == 0:
            return [MachineOp("zero {0}", [slot], (), "aux")]
        if slot.width == 1 and not is_in_loop and not bits & 0xFFFFF:
            return [MachineOp(f"or {{0}}, $azero, {bits:#x}", [slot], (), "aux")]
        # Loads take the main lane, which arithmetic leaves idle.
        size = 4 * slot.width
        if (bits, size) not in self._pool:
            offset = self._pool[bits, size] = self.b.reserve(size)
            self.b.frame_words |= {offset + at: bits >> 8 * at & WORD for at in range(0, size, 4)}
        return [MachineOp(f"{load_mnemonic(size)} {{0}}, $mvertex_base, {self._pool[bits, size] // size}", [slot])]

    def _incoming_of(self, phi: SsaNode) -> Slot:
        owner = phi.data or phi
        if owner not in self._incoming:
            self._incoming[owner] = VirtualRegister(phi.file, phi.width).whole
        return self._incoming[owner]

    def _hand_on(self, block: BasicBlock) -> None:
        sources = {
            self._incoming_of(phi): phi.args[successor.predecessors.index(block)]
            for successor in block.successors
            for phi in successor.phis
        }
        for slot, node in sources.items():
            self.move(slot, node)

    def _select(self, node: SsaNode) -> None:
        match node.op:
            case "argument":
                pass
            case "copy":
                self._alias(node, node.args[0])
            case "lane":
                self._lane(node)
            case "pack":
                self._pack(node)
            case "load" | "store":
                self._access(node)
            case "to_a":
                scratch = VirtualRegister("s").whole
                self.ops += [copy(scratch, self.slot(node.args[0])), copy(self.new(node), scratch)]
            case "select":
                reads = [self.slot(argument) for argument in node.args[:2]]
                result = self.new(node)
                self.move(result, node.args[2])
                self.ops.append(MachineOp("movnz {0}, {1}, {2}", [result], [*reads, result]))
            case "worker":
                self.ops += special.worker_number(self.new(node))
            case "result":
                self.homes[node] = self.inline_operands[node.args[0]][node.data[0]].part(node.data[1], node.width)
            case "asm":
                self._inline(node)
            case "barrier":
                self.ops.append(
                    MachineOp(
                        "", [VirtualRegister("m", is_pinned=True).whole], (), "alone", role="barrier", can_repeat=False
                    )
                )
            case "raise":
                self.ops.append(special.raise_error([self.slot(word) for word in node.args], node.data))
            case "stream":
                reads = [self.slot(argument) for argument in node.args]
                instruction, (store, *loads) = node.data
                self.ops += special.stream(instruction, len(loads), reads)
                self.ops[-1].watched = tuple(access for source in (*loads, store) for access in self._watched(source))
            case "print":
                store = copy(VirtualRegister("s").whole, self.slot(node.args[0]))
                store.is_ordered = True
                store.watched = (Watched(AccessKind.PRINT, 0, node.data, True),)
                self.ops.append(store)
            case "scale" | "axpy" | "mac":
                reads = [self.slot(argument) for argument in node.args]
                self.ops.append(special.accumulate(node.op, [self.new(node)] if node.file else [], reads, self._sums))
            case op if op in special.FLOAT8_CONVERSIONS:
                self._convert_float8(node)
            case _:
                self._compute(node)

    def _convert_float8(self, node: SsaNode) -> None:
        source = self.slot(node.args[0]) if len(node.args) == 1 else VirtualRegister("a", 4).whole
        if len(node.args) == 2:
            self.move(source.part(0, 2), node.args[0])
            self.move(source.part(2, 2), node.args[1])
        self.ops += special.convert_float8(node, self.new(node), source, self._mixes_float8_formats)

    def _alias(self, node: SsaNode, source: SsaNode) -> None:
        if self._recipe(source):
            self.move(self.new(node), source)
        else:
            self.homes[node] = self.slot(source)

    def _lane(self, node: SsaNode) -> None:
        """If its pair is only taken apart, a lane is a variable of its own, which can be spilled alone."""
        word = self.homes[node] = self.slot(node.args[0]).part(node.data)
        if node.args[0] not in self._used_whole:
            self.ops.append(copy(self.new(node), word))

    def _pack(self, node: SsaNode) -> None:
        low, high = node.args
        if mnemonic := shuffle_for(node):
            reads = [self.slot(low.args[0]), self.slot(high.args[0])]
            self.ops.append(MachineOp(mnemonic + " {0}, {1}, {2}", [self.new(node)], reads, "aux"))
            return
        pair = self.new(node)
        self.move(pair.part(0), low)
        self.move(pair.part(1), high)

    def _compute(self, node: SsaNode) -> None:
        mnemonic = node.op
        args = node.args
        if mnemonic == "and" and args[1].op == "constant" and not immediate("and", node.file, 2, args[1].data):
            inverse = self.b.constant(~args[1].data, node.file)
            if immediate("andc", node.file, 2, inverse.data):
                mnemonic = "andc"
                args = (args[0], inverse)
        reads = list[Slot]()
        texts = []
        for position, argument in enumerate(args, 1):
            is_constant = argument.op == "constant" and argument.data and argument.file == node.file
            may_be_immediate = is_constant and len(reads) == position - 1  # an instruction holds only one
            text = immediate(mnemonic, node.file, position, argument.data) if may_be_immediate else None
            if text is None:
                reads.append(self.slot(argument))
            texts.append(text or f"{{{len(reads)}}}")
        if isinstance(node.data, str):
            texts[0] += node.data
        elif node.data is not None:
            texts.append(str(node.data))
        text = f"{mnemonic} {{0}}, {', '.join(texts)}"
        self.ops.append(
            MachineOp(text, [self.new(node)], reads, "aux" if node.file == "a" else "main", slots_of(mnemonic))
        )

    def _access(self, node: SsaNode) -> None:
        stores = node.op == "store"
        arrays, address, size, offset = node.data
        reads = [self.slot(argument) for argument in node.args]
        delta = node.args[stores + 1]
        mnemonic = f"st{8 * size}" if stores else load_mnemonic(size, node)
        op = MachineOp("", [] if stores else [self.new(node)], reads, stores=stores, watched=self._watched(node))
        op.place = MemoryRange(arrays, address, size)
        self.ops.append(access_op(op, Addressing(mnemonic, size, offset, delta if delta.op == "cursor" else None)))

    def _watched(self, node: SsaNode) -> tuple[Watched, ...]:
        return watched_access(self.b, node) if self.is_users else ()

    def _inline(self, node: SsaNode) -> None:
        inline = node.data
        parts = iter(node.args)
        changed = {position for line in inline.lines for position in line.writes}
        operands = self.inline_operands[node] = []
        for position, (file, width) in enumerate(inline.operands):
            if position >= inline.results and position not in changed and width < 4:
                operands.append(self.slot(next(parts)))
                continue
            operands.append(VirtualRegister(file, width).whole)
            if position >= inline.results:
                for first in range(0, width, 2):
                    self.move(operands[-1].part(first, min(width, 2)), next(parts))
        self.ops += (special.inline(line, operands, node) for line in inline.lines)

    def _close_loop(self, loop: SsaLoop) -> None:
        assert loop.count
        assert loop.further
        real = [op for op in self.ops if op.role != "copy"]
        for cursor in loop.cursors:
            slots = [self.homes[cursor]]
            self.ops.append(MachineOp("", slots, slots, role="advance", access=Addressing("", 0, 0, cursor)))
        body = [block for block in self.b.blocks if block.loops[-1:] == (loop,)]
        in_every_pass = [self.codes[block] for block in body if block.bit & self.block.dominators]
        self.cursor_loops.append(
            CursorLoop(self.codes[loop.preheader], [self.codes[block] for block in body], in_every_pass)
        )
        code = self.codes[self.block]
        before = self.codes[loop.preheader].ops
        counter = VirtualRegister("m").whole
        count = loop.further
        if (
            self.may_repeat
            and self.block is loop.header
            and 0 < len(real) <= LONGEST_REPEAT
            and all(op.can_repeat for op in real)
        ):
            is_overlapped = len(real) <= _LONGEST_OVERLAP and len({op.lane for op in real}) > 1 and loop.count.high > 3
            count = loop.further if is_overlapped else loop.count
            is_immediate = count.op == "constant" and count.low < _MOST_IMMEDIATE_REPEATS
            code.repeat = HardwareLoop(
                count.low if is_immediate else None, is_overlapped, loop.is_independent, max(loop.expected_passes, 1)
            )
            code.repeat.is_long = count.high > MOST_REPEATS
            code.repeat.has_lagging_store = loop.has_lagging_store
            held = [] if is_immediate else [counter]
            if held and code.repeat.is_long:
                held.append(VirtualRegister("m").whole)
            for slot in held:
                slot.variable.is_pinned = True
            before += [MachineOp("", [slot]) for slot in held[1:]]
            changed = held if code.repeat.is_long or loop.has_lagging_store else []
            self.ops.append(MachineOp("", changed, held, role="repeat"))
            if is_immediate:
                return
        elif loop.has_lagging_store:
            raise MistakeError("this loop is too long to use the accumulators")
        else:
            self.ops.append(MachineOp("brnzdec", [counter], [counter], role="count_down", can_repeat=False))
        self.block = loop.preheader
        self.ops = before
        self.move(counter, count)
        if code.repeat and count.block not in (loop.preheader, *loop.preheader.predecessors) and before[-1].role:
            before[-1].role = ""  # merged with the counter, a long-lived count could never be spilled
