"""Plans that are written by hand, built with no graph, and taken step by step in NumPy."""

from collections import Counter
from functools import cache

import numpy as np

from ipuflow.asm.assembler import assemble
from ipuflow.compiler.backend import checks
from ipuflow.compiler.backend.codegen import generate_all
from ipuflow.compiler.backend.linking import link_chip
from ipuflow.compiler.backend.packaging import build_package
from ipuflow.compiler.backend.resolve import resolve
from ipuflow.compiler.backend.route import route, rows_of
from ipuflow.compiler.memory import runtime
from ipuflow.compiler.memory.place import place
from ipuflow.compiler.plan.steps import ComputeStep, ExchangeStep, HostCopyStep, IfStep, RepeatStep, WhileStep
from ipuflow.formats.package_file import parse_package, write_package
from ipuflow.ir.nodes import Computation, Node
from ipuflow.stages.build.assemble import device_files
from ipuflow.target import chip, memory

KERNELS = """
#include "kernel.inc"
ROUTINE mix                             // mix(out, a, b, words, k): out = 3 a + b + k
1:  ld32step $m0, $mzero, $m3+=, 1
    ld32step $m1, $mzero, $m4+=, 1
    mul $m0, $m0, 3
    add $m0, $m0, $m1
    add $m0, $m0, $m6
    st32step $m0, $mzero, $m2+=, 1
    add $m5, $m5, -1
    brnz $m5, 1b
    br $lr
END mix
ROUTINE below                           // below(out, limit, k): out[0] = k < limit[0]
    ld32 $m0, $m3, 0
    cmpslt $m0, $m4, $m0
    st32 $m0, $m2, 0
    br $lr
END below
"""


@cache
def objects():
    files = device_files()
    return [assemble(text, "test.S", runtime.includes(files)) for text in (files["runtime.S"], KERNELS)]


def build(plan, profiling="steps"):
    """The package and the placement, each level of which has passed its checker."""
    checks.check_plan(plan)
    placement = place(plan, profiling)
    checks.check_placement(plan, placement)
    rows = rows_of(route(plan, placement))
    resolved = resolve(Computation((Node("test"),)), plan, placement, rows, profiling)
    checks.check_code(resolved.code)
    programs = generate_all(resolved.code)
    linked = link_chip(resolved.code, programs, objects())
    return parse_package(write_package(build_package(resolved, programs, linked, ()))), placement


def poison(session, placement):
    """Fill with NaNs all the tensors' memory that need not last from one call to the next."""
    scratch = np.arange(memory.BASE, memory.END) >= placement.floors[:, None]
    for index in np.flatnonzero(placement.first_step[:-1] < 0):
        start = placement.addresses[index] - memory.BASE
        scratch[placement.present[index], start : start + placement.sizes[index]] = False
    tiles = session._running._card.machine.memory
    for physical, own in zip(chip.physical_tiles(len(scratch)), scratch, strict=True):
        tiles[physical, own] = 0xFF


class Interpreter:
    """Every buffer is an array of its own here, so nothing depends on lifetimes or addresses."""

    def __init__(self, plan, parameters, buffers):
        self.plan, self.buffers = plan, buffers
        self.words = [np.zeros((plan.tiles, each.size // 4), np.int32) for each in plan.buffers]
        for words, buffer in zip(self.words, plan.buffers, strict=True):
            if buffer.contents:
                words[buffer.contents.tiles] = buffer.contents.data.view(np.int32)
        for tensor in plan.parameters:
            self.put(tensor, parameters[tensor.name])

    def span(self, tensor, counters):
        start = (tensor.value.offset + sum(counters[depth] * stride for depth, stride in tensor.value.advance)) // 4
        return slice(start, start + tensor.shape[1])

    def put(self, tensor, array, counters=()):
        """Row i of a tensor lies on each tile of its box i."""
        self.words[tensor.value.buffer][tensor.value.layout.tiles[:, 0], self.span(tensor, counters)] = array[:, None]

    def get(self, tensor, counters=()):
        return self.words[tensor.value.buffer][tensor.value.layout.tiles[:, 0, 0], self.span(tensor, counters)]

    def run(self, entry, inputs, feed):
        self.feed, self.sent, self.taken = feed, {}, Counter()
        for tensor in entry.inputs:
            self.put(tensor, inputs[tensor.name])
        self.take(entry.steps, ())
        outputs = {tensor.name: self.get(tensor) for tensor in entry.outputs}
        return outputs | {name: np.stack(items) for name, items in self.sent.items()}

    def take(self, steps, counters):
        for step in steps:
            self.taken[id(step)] += 1
            match step:
                case ComputeStep():
                    self.compute(step, counters)
                case ExchangeStep():
                    for move in step.moves:
                        sent = move.transfers
                        starts = (sent.address + sum(counters[depth] * stride for depth, stride in move.advance)) // 4
                        for number, tile, at in zip(sent.owner, sent.receiver, sent.destination // 4, strict=True):
                            data = self.words[move.source][sent.source[number], starts[number] :]
                            self.words[move.target][tile, at : at + sent.words[number]] = data[: sent.words[number]]
                case HostCopyStep():
                    self.host_copy(step, counters)
                case RepeatStep():
                    for number in range(step.count):
                        self.take(step.body, (*counters, number))
                case WhileStep():
                    number = 0
                    while self.take(step.condition, (*counters, number)) or self.word(step.predicate):
                        self.take(step.body, (*counters, number))
                        number += 1
                case IfStep():
                    self.take(step.then if self.word(step.predicate) else step.otherwise, counters)

    def word(self, word, tile=0):
        return int(self.words[word.buffer][tile, word.offset // 4])

    def compute(self, step, counters):
        for tile, arguments in zip(step.tiles, step.arguments.copy(), strict=True):
            for column, depth, stride in step.advances:
                arguments[column] += counters[depth] * stride
            out, *operands = (self.words[each][tile, at // 4 :] for each, at in zip(step.buffers, arguments))  # noqa: B905
            if step.kernel == "below":
                out[0] = arguments[2] < operands[0][0]
            else:
                a, b = (each[: arguments[3]].astype(np.int64) for each in operands)
                out[: arguments[3]] = (3 * a + b + arguments[4]).astype(np.int32)

    def host_copy(self, step, counters):
        index = step.index
        row = index.first + sum(counters[depth] * stride for depth, stride in index.advance)
        row += self.word(index.word, index.tile) if index.word else 0
        rows = slice(row, row + step.tensor.shape[0])
        if step.to_tiles:
            self.put(step.tensor, next(self.feed) if step.kind == "receive" else self.buffers["store"][rows], counters)
        elif step.kind == "send":
            self.sent.setdefault(step.tensor.name, []).append(self.get(step.tensor, counters))
        else:
            self.buffers["store"][rows] = self.get(step.tensor, counters)
