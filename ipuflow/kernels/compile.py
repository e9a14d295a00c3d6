"""The whole way from a kernel's source to its object file."""

import ast
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from ipuflow.asm.assembler import assemble
from ipuflow.elf.objects import UNDEFINED, ObjectFile
from ipuflow.kernels.back import addresses, allocation, listing, ordering, special, tidy
from ipuflow.kernels.back.machine import MachineOp, VirtualRegister
from ipuflow.kernels.back.selection import Selector
from ipuflow.kernels.errors import KernelError, MistakeError
from ipuflow.kernels.front.builtins import MOST_LOCAL_BYTES
from ipuflow.kernels.front.trace import trace
from ipuflow.kernels.ir import SsaBuilder
from ipuflow.kernels.source import KernelSource, Locator, function_named, locator_of, parse, report
from ipuflow.target.chip import WORKERS

# Of the supervisor's stack, for arguments, constants, and spills that do not fit in the workers' own scratch memory.
MOST_FRAME_BYTES = 4096
DEVICE_FLAGS_AT = 28  # where in its frame device/sum.S notes its flags


def compile_kernel(
    source: KernelSource, includes: Mapping[str, str] | None = None, locate: Locator | None = None, file: str = ""
) -> ObjectFile:
    """The kernel is the object's only global symbol, so that the names in one kernel never clash with another's."""
    obj = assemble(assembly_of(source, locate), file or source.name, {**(includes or {}), **dict(source.includes)})
    if not any(symbol.name == source.name and symbol.section >= 0 for symbol in obj.symbols):
        raise KernelError(f'{obj.name}: the assembly defines no routine "{source.name}"; give the name of its label')
    symbols = (
        replace(symbol, name=source.symbol or symbol.name, binding="global")
        if symbol.name == source.name
        else replace(symbol, binding=symbol.binding if symbol.section == UNDEFINED else "local")
        for symbol in obj.symbols
    )
    return replace(obj, symbols=tuple(symbols))


def assembly_of(source: KernelSource, locate: Locator | None = None) -> str:
    if source.language == "assembly":
        return source.text
    with _reporting(source, locate):
        return _compile(parse(source.text, source.name), source)


def check(source: KernelSource, locate: Locator | None = None) -> None:
    """Find any mistake in a Python kernel, in a fraction of the time that compiling it takes."""
    with _reporting(source, locate):
        trace(parse(source.text, source.name), source.name, has_assembly=True)


@contextmanager
def _reporting(source: KernelSource, locate: Locator | None) -> Iterator[None]:
    try:
        yield
    except MistakeError as mistake:
        raise report(mistake, locate or locator_of(source.text, source.name)) from None


def _compile(tree: ast.Module, source: KernelSource) -> str:
    """A generated kernel may have a quick version, which is right unless it raises a floating-point flag.

    The kernel itself then runs only after that has happened. A decorator names the quick version: a function with the
    flags to watch for, as in `@_after(quick, 4)`, or workers' code of device/, as in `@_after("label")`.
    """
    definition = function_named(tree, source.name)
    supervisor: list[str] = []
    workers: list[str] = []
    match definition.decorator_list:
        case [ast.Call(ast.Name("_after"), [ast.Name(quick), ast.Constant(int(conditions))])]:
            supervisor, workers = _function_code(tree, quick, source, conditions)
        case [ast.Call(ast.Name("_after"), [ast.Constant(str(label))])]:
            frame = SsaBuilder()
            frame.reserve(DEVICE_FLAGS_AT + 4)
            supervisor = listing.launch(
                frame, label, len(source.parameters), None, listing.FlagWatch(DEVICE_FLAGS_AT, 0)
            )
    own_supervisor, own_workers = _function_code(tree, source.name, source)
    return listing.routine(source.name, supervisor + own_supervisor, workers + own_workers)


def _function_code(
    tree: ast.Module, name: str, source: KernelSource, conditions: int = 0
) -> tuple[list[str], list[str]]:
    """The supervisor's lines and the workers'."""
    b = trace(tree, name, has_assembly="asm" in source.text)
    tidy.simplify_tests(b)
    tidy.sweep(b)
    tidy.hoist(b)
    addresses.split_addresses(b)
    tidy.sweep(b)
    tidy.hoist(b)
    ordering.order_nodes(b)
    has_barriers = any(node.op == "barrier" for block in b.blocks for node in block.nodes)
    resume = b.reserve(4) if has_barriers else None
    watch = listing.FlagWatch(b.reserve(4), conditions) if conditions else None
    writer = partial(listing.AssemblyWriter, name, resume=resume, watch=watch)
    try:
        workers = _worker_code(b, writer, may_repeat=True)
    except listing.TooLongError:
        workers = _worker_code(b, writer, may_repeat=False)
    if b.frame_size > MOST_FRAME_BYTES:
        message = f"{name} needs {b.frame_size:,} bytes for constants and values alive at once"
        line = function_named(tree, name).lineno
        raise MistakeError(f"{message}, and {MOST_FRAME_BYTES:,} is the limit; keep some in an array", line)
    return listing.launch(b, listing.workers_label(name), len(source.parameters), resume, watch), workers


def _worker_code(b: SsaBuilder, writer: Callable[[str, int], listing.AssemblyWriter], may_repeat: bool) -> list[str]:
    frame = b.frame_size, dict(b.frame_words)
    try:
        codes = Selector(b, may_repeat).select()
        if b.local_size + 4 * allocation.allocate(codes, allocation.M_REGISTERS) <= MOST_LOCAL_BYTES:
            return writer("$mworker_base", b.local_size // 4).write(codes)
        # The last register is given up, to point at this worker's part of the frame.
        b.frame_size = frame[0]
        b.frame_words = dict(frame[1])
        codes = Selector(b, may_repeat).select()
        last = allocation.M_REGISTERS - 1
        size = -(-allocation.allocate(codes, last) // 2) * 8
        base = VirtualRegister("m", 1, last).whole
        steps = [f"mul {{0}}, {{0}}, {size}", "add {0}, {0}, $mvertex_base"]
        setup = [*special.worker_number(base), *(MachineOp(text, [base], [base]) for text in steps)]
        codes[0].ops[:0] = [replace(op, lane="alone") for op in setup]
        return writer(f"$m{last}", b.reserve(size * WORKERS) // 4).write(codes)
    except listing.TooLongError:
        b.frame_size, b.frame_words = frame
        raise
