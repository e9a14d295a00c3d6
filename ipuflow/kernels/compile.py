"""The whole way from a kernel's source to its object file."""

import ast
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from ipuflow.asm.assembler import assemble
from ipuflow.elf.objects import UNDEFINED, ObjectFile, Section
from ipuflow.kernels.back import generation, launching
from ipuflow.kernels.back.listing import Listing
from ipuflow.kernels.errors import KernelError, MistakeError
from ipuflow.kernels.front.context import Choices
from ipuflow.kernels.front.trace import trace
from ipuflow.kernels.ir import SsaBuilder
from ipuflow.kernels.middle.passes import improve
from ipuflow.kernels.notes import NOTES_SECTION
from ipuflow.kernels.source import KernelSource, Locator, function_named, locator_of, parse, report
from ipuflow.kernels.tactics import Tactics
from ipuflow.kernels.tuning import tuned
from ipuflow.kernels.types import TYPES

DEVICE_FLAGS_AT = 28  # where in its frame device/sum.S notes its flags


def compile_kernel(
    source: KernelSource, includes: Mapping[str, str] | None = None, locate: Locator | None = None, file: str = ""
) -> ObjectFile:
    """The kernel is the object's only global symbol, so that the names in one kernel never clash with another's."""
    return object_of(source, None if source.language == "assembly" else listing_of(source, locate), includes, file)


def object_of(
    source: KernelSource, listing: Listing | None, includes: Mapping[str, str] | None = None, file: str = ""
) -> ObjectFile:
    """A kernel in assembly has no listing."""
    text = source.text
    if listing:
        arguments = [(parameter.name, TYPES[parameter.type].size) for parameter in source.parameters]
        text = listing.watched_text(arguments) if source.is_users else listing.text(str)
    obj = assemble(text, file or source.name, {**(includes or {}), **dict(source.includes)})
    if listing and listing.notes:
        notes = json.dumps([(note.line, note.text) for note in listing.notes]).encode()
        obj = replace(obj, sections=(*obj.sections, Section(NOTES_SECTION, notes, flags="")))
    if not any(symbol.name == source.name and symbol.section >= 0 for symbol in obj.symbols):
        raise KernelError(f'{obj.name}: the assembly defines no routine "{source.name}"; give the name of its label')
    symbols = (
        replace(symbol, name=source.symbol or symbol.name, binding="global")
        if symbol.name == source.name
        else replace(symbol, binding=symbol.binding if symbol.section == UNDEFINED else "local")
        for symbol in obj.symbols
    )
    return replace(obj, symbols=tuple(symbols))


def listing_of(source: KernelSource, locate: Locator | None = None) -> Listing:
    with _reporting(source, locate):
        tree = parse(source.text, source.name)
        if not source.is_users:
            return _with_quick_version(tree, source)
        return tuned(partial(prepare, tree, source.name, source), partial(finish, tree, source.name, source))


def check(source: KernelSource, locate: Locator | None = None) -> None:
    """Find any mistake in a Python kernel, in a fraction of the time that compiling it takes."""
    with _reporting(source, locate):
        trace(parse(source.text, source.name), source.name, _choices(source, Tactics()))


@contextmanager
def _reporting(source: KernelSource, locate: Locator | None) -> Iterator[None]:
    try:
        yield
    except MistakeError as mistake:
        raise report(mistake, locate or locator_of(source.text, source.name)) from None


def _choices(source: KernelSource, tactics: Tactics) -> Choices:
    return Choices(source.is_users, source.is_users and not source.saturates, "asm" not in source.text, tactics)


def prepare(tree: ast.Module, name: str, source: KernelSource, tactics: Tactics) -> SsaBuilder:
    """The function `name` as nodes that are ready for the back end."""
    choices = _choices(source, tactics)
    b = trace(tree, name, choices)
    with _blaming(tree, name):
        improve(b, source.is_users, tactics, choices.may_use_accumulators)
    return b


def finish(
    tree: ast.Module, name: str, source: KernelSource, b: SsaBuilder, effort: int | None = None, conditions: int = 0
) -> Listing:
    options = generation.CodeOptions(source.is_users, _choices(source, Tactics()).checks_overflow, effort, conditions)
    with _blaming(tree, name):
        return generation.generate(b, name, len(source.parameters), options)


@contextmanager
def _blaming(tree: ast.Module, name: str) -> Iterator[None]:
    """A mistake that is found after tracing belongs to the whole function."""
    try:
        yield
    except MistakeError as mistake:
        raise MistakeError(mistake.message, function_named(tree, name).lineno) from None


def _with_quick_version(tree: ast.Module, source: KernelSource) -> Listing:
    """A generated kernel may have a quick version, which is right unless it raises a floating-point flag.

    The kernel itself then runs only after that has happened. A decorator names the quick version: a function with the
    flags to watch for, as in `@_after(quick, 4)`, or workers' code of device/, as in `@_after("label")`.
    """
    quick = Listing(source.name, [], [])
    match function_named(tree, source.name).decorator_list:
        case [ast.Call(ast.Name("_after"), [ast.Name(name), ast.Constant(int(conditions))])]:
            quick = finish(tree, name, source, prepare(tree, name, source, Tactics()), conditions=conditions)
        case [ast.Call(ast.Name("_after"), [ast.Constant(str(label))])]:
            frame = SsaBuilder()
            frame.reserve(DEVICE_FLAGS_AT + 4)
            watch = launching.FlagWatch(DEVICE_FLAGS_AT, 0)
            quick.supervisor = launching.launch(frame, label, len(source.parameters), None, watch)
    own = finish(tree, source.name, source, prepare(tree, source.name, source, Tactics()))
    return Listing(source.name, quick.supervisor + own.supervisor, quick.workers + own.workers)
