"""The text of the LLVM module and function that are being traced."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Module:
    has_half_conversions: bool
    declarations: dict[str, str] = field(default_factory=dict)
    definitions: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return "\n".join([*self.declarations.values(), *self.definitions.values()])


@dataclass
class LlvmFunction:
    module: Module
    allocations: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    names: int = 0

    def fresh(self) -> str:
        self.names += 1
        return f"%n{self.names}"


_current: ContextVar[LlvmFunction | None] = ContextVar("traced function", default=None)


def is_tracing() -> bool:
    return _current.get() is not None


def current() -> LlvmFunction:
    function = _current.get()
    assert function is not None, "this only works while a function is being traced"
    return function


@contextmanager
def defining(module: Module, name: str, header: str) -> Iterator[None]:
    """Trace the body of a function. All functions return a 64-bit integer, which is 0 unless given."""
    module.definitions[name] = ""
    function = LlvmFunction(module)
    token = _current.set(function)
    try:
        yield
    finally:
        _current.reset(token)
    module.definitions[name] = "\n".join([header + " {", *function.allocations, *function.lines, "ret i64 0", "}"])


def do(instruction: str) -> None:
    current().lines.append(instruction)


def emit(instruction: str) -> str:
    """Add an instruction that has a result, and return the result's name."""
    name = current().fresh()
    do(f"{name} = {instruction}")
    return name


def _call_text(result: str, callee: str, arguments: tuple[tuple[str, str], ...]) -> str:
    types = ", ".join(kind for kind, _ in arguments)
    current().module.declarations[callee] = f"declare {result} @{callee}({types})"
    return f"call {result} @{callee}({', '.join(' '.join(argument) for argument in arguments)})"


def call(result: str, callee: str, *arguments: tuple[str, str]) -> str:
    """Call an intrinsic, with (type, value) arguments."""
    return emit(_call_text(result, callee, arguments))


def call_void(callee: str, *arguments: tuple[str, str]) -> None:
    do(_call_text("void", callee, arguments))


def allocate(size: int) -> str:
    """Stack memory. LLVM keeps it in registers unless its address escapes."""
    name = current().fresh()
    current().allocations.append(f"{name} = alloca [{size} x i8], align 16")
    return name


def new_block() -> str:
    return current().fresh()


def enter(block: str) -> None:
    do(f"{block[1:]}:")


def leave(terminator: str, then: str | None = None) -> None:
    """End the current block, and go on in `then`, or else in a block that nothing reaches."""
    do(terminator)
    enter(then or new_block())
