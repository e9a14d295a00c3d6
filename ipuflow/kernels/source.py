"""A kernel as plain data: all that a graph needs to call it, and all that its machine code depends on."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from ipuflow.base.syntax import parse_module
from ipuflow.formats.watch_tables import MOST_ARGUMENTS
from ipuflow.kernels.errors import KernelError, MistakeError, quoting
from ipuflow.kernels.types import ALIASES, DEFAULT_ALIGNMENT, TYPES, Access, ArrayType, Type

_LONGEST_TEXT = 1 << 20
_ACCESSES: dict[str, Access] = {"In": "In", "Out": "Out", "InOut": "InOut"}

# Says where a line of a syntax tree came from, as file:line.
Locator: TypeAlias = Callable[[int], str]


@dataclass(frozen=True)
class KernelParameter:
    name: str
    type: str  # of the scalar or of an element, as the language names it
    access: Access | None = None  # None for a scalar
    alignment: int = DEFAULT_ALIGNMENT

    def __str__(self) -> str:
        return f"{self.name}: {ArrayType(self.access, TYPES[self.type], self.alignment) if self.access else self.type}"

    @property
    def is_array(self) -> bool:
        return self.access is not None

    @property
    def is_read(self) -> bool:
        return self.access in ("In", "InOut")

    @property
    def is_written(self) -> bool:
        return self.access in ("Out", "InOut")

    @property
    def dtype(self) -> str:
        """NumPy's name for the type of one lane."""
        return TYPES[self.type].kind


@dataclass(frozen=True)
class KernelSource:
    name: str  # of the function or routine in the text
    text: str
    parameters: tuple[KernelParameter, ...]
    language: Literal["python", "assembly"] = "python"
    symbol: str = ""  # what the object calls it, if not by its name
    includes: tuple[tuple[str, str], ...] = ()  # the path and text of the user's own files that assembly includes
    is_users: bool = False  # so it is checked, watched and tuned, where one that the compiler has generated is trusted
    saturates: bool = False  # a user's float16 arithmetic may overflow with no error
    # The user's file and line for each statement of the text. A build leaves them out, so that they are in no key.
    places: tuple[tuple[int, str], ...] = field(default=(), compare=False, repr=False)

    def place_of(self, line: int) -> str:
        """A line of the text, as the user's file and line."""
        return dict(self.places).get(line, f"<{self.name}>:{line}")

    @property
    def prints(self) -> bool:
        return self.language == "python" and re.search(r"\bprint\b", self.text) is not None

    @property
    def draws_numbers(self) -> bool:
        """Whether its text names a function or an instruction that does. This only decides what a report says."""
        return re.search(r"\b(uniform|normal|random_bits)\(|urand|grand\b|rmask\b", self.text) is not None


def python_source(text: str, name: str, locate: Locator | None = None) -> KernelSource:
    """Describe the kernel `name` of some source text. Only its signature is checked."""
    try:
        return KernelSource(name, text, parameters_of(function_named(parse(text, name), name)))
    except MistakeError as mistake:
        raise report(mistake, locate or locator_of(text, name)) from None


def parse(text: str, name: str) -> ast.Module:
    if len(text) > _LONGEST_TEXT:
        raise KernelError(f"the source of {name} has {len(text):,} characters, and the limit is {_LONGEST_TEXT:,}")
    try:
        return parse_module(text.removeprefix("\ufeff"))
    except SyntaxError as error:
        raise MistakeError(error.msg, error.lineno) from None
    except (RecursionError, MemoryError, ValueError):
        raise KernelError(f"the source of {name} is nested too deeply, or is not text") from None


def locator_of(text: str, name: str) -> Locator:
    def locate(line: int) -> str:
        return f"<{name}>:{line}\n{''.join(text.splitlines()[line - 1 : line])}"

    return locate


def report(mistake: MistakeError, locate: Locator) -> KernelError:
    message = quoting(locate(mistake.line or 1), mistake.message)
    if mistake.related:
        introduction, line = mistake.related
        message += "\n" + quoting(locate(line), f"{introduction} here")
    return KernelError(message)


def function_named(module: ast.Module, name: str) -> ast.FunctionDef:
    for statement in reversed(module.body):
        if isinstance(statement, ast.FunctionDef) and statement.name == name:
            return statement
    raise MistakeError(f'the source defines no function "{name}"')


def parameters_of(function: ast.FunctionDef) -> tuple[KernelParameter, ...]:
    given = function.args
    if not re.fullmatch(r"[A-Za-z_]\w*", function.name, re.ASCII):
        raise MistakeError("a kernel's name must be ASCII, since it becomes a symbol", function.lineno)
    if given.vararg or given.kwarg or given.kwonlyargs or given.defaults:
        raise MistakeError("a kernel takes plain positional parameters, with no defaults, * or **", function.lineno)
    arguments = [*given.posonlyargs, *given.args]
    if len(arguments) > MOST_ARGUMENTS:
        message = f"a kernel takes at most {MOST_ARGUMENTS} arguments, not {len(arguments)}; put some in one array"
        raise MistakeError(message, function.lineno)
    parameters = []
    for argument in arguments:
        try:
            parameters.append(parameter(argument.arg, declared_type(argument.annotation)))
        except MistakeError as mistake:
            raise MistakeError(mistake.message, argument.lineno) from None
    return tuple(parameters)


def parameter(name: str, declared: object) -> KernelParameter:
    if isinstance(declared, ArrayType):
        element = declared.element
        alignment = declared.alignment
        least = min(element.size, 8)
        if alignment < least or alignment > 1 << 15 or alignment & alignment - 1:
            raise MistakeError(
                f"the alignment of an array of {element} is a power of two from {least}, not {alignment}"
            )
        return KernelParameter(name, repr(element), declared.access, alignment)
    if isinstance(declared, Type) and declared.lanes == 1:
        return KernelParameter(name, repr(declared))
    raise MistakeError(f'"{name}" needs the type of a scalar or an array, such as lang.int32 or lang.In[lang.float32]')


def declared_type(annotation: ast.expr | None) -> Type | ArrayType | None:
    match annotation:
        case ast.Subscript(access, index) if (kind := _ACCESSES.get(_last_name(access))) is not None:
            match index:
                case ast.Tuple([element, ast.Constant(int(alignment))]):
                    pass
                case _:
                    element = index
                    alignment = DEFAULT_ALIGNMENT
            found = declared_type(element)
            return ArrayType(kind, found, alignment) if isinstance(found, Type) else None
    name = _last_name(annotation)
    return TYPES.get(name) or ALIASES.get(name)


def _last_name(node: ast.expr | None) -> str:
    match node:
        case ast.Name(name) | ast.Attribute(ast.Name("lang"), name):
            return name
    return ""
