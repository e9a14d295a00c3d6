"""Digests of anything that a stage can reach, code included.

The user's functions and classes are hashed as they are in memory: bytecode without line numbers, with the
globals, closure cells and defaults that it uses. ipuflow's are hashed by source, and libraries by version.
"""

import copyreg
import dis
import functools
import importlib.util
import re
import sys
import types
import weakref
from collections.abc import Iterator
from enum import Enum
from typing import Any

import numpy as np

from ipuflow.cache import origins
from ipuflow.cache.problems import UnhashableError
from ipuflow.cache.values import Encoded, Encoder, Tree, UnsupportedError, content_digests, field_reader, text_digest

# The user's classes that have been hashed, by digest. A stored value can only be rebuilt as one of these.
KNOWN_CLASSES: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()

# Attributes of a class that say where it was written, or that Python derives or adds later.
_INCIDENTAL = re.compile(
    r"__(dict|weakref|module|doc|firstlineno|static_attributes|slotnames|annotat\w+|dataclass_\w+|orig_bases)__"
    r"|__parameters__|_abc_impl|_value2member_map_|_hashable_values_"
)
_BY_NAME = {"globals", "eval", "exec"}  # code that uses these can reach anything in its module


def encode(value: Any) -> Encoded:
    """For storing. Raises `UnsupportedError`."""
    encoder = Encoder()
    return encoder.finish(encoder.encode(value), _class_digest)


def fingerprint(value: Any, what: str) -> str:
    """For a value that need not be storable. `what` names it in an error."""
    hasher, modules_before = _Hasher(), len(sys.modules)
    try:
        tree = hasher.encode(value)
    except UnsupportedError as error:
        raise UnhashableError(
            f"cannot hash {error.location(what)}: it is {error.description}. Pass plain data, arrays or "
            "ipu.File(...) instead, or make the object inside the stage"
        ) from None
    if len(sys.modules) > modules_before:  # following an import adds to the attributes of its package
        return fingerprint(value, what)
    if not isinstance(value, type):
        for cls in hasher.classes:  # a stage that can reach a class may have stored one
            if field_reader(cls) or issubclass(cls, Enum):
                _class_digest(cls)
    return text_digest(tree, content_digests(bytes(hasher.packed), *hasher.arrays))


def _class_digest(cls: type) -> str:
    if origins.owner_of(cls.__module__) != "user":
        return origins.version_of(cls.__module__)
    digest = fingerprint(cls, f"class {cls.__qualname__}")
    KNOWN_CLASSES[digest] = cls
    return digest


def _is_filled(cell: types.CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _code_objects(constant)


class _Hasher(Encoder):
    def __init__(self) -> None:
        super().__init__()
        self.open: list[types.ModuleType] = []  # those being hashed, which may import each other
        self.met: dict[int, tuple[int, Any]] = {}  # by id: the order in which it was met, and itself, kept alive
        self.attributes: frozenset[str] = frozenset()  # all the names that the function being hashed mentions

    def refer(self, cls: type) -> Tree:
        return self.unknown(cls)

    def named(self, label: str, parts: dict[str, Any]) -> Tree:
        names = list(parts)
        return [names, self.each(parts.values(), lambda index: f" -> {label}{names[index]}")]

    def unknown(self, value: Any) -> Tree:
        if isinstance(value, types.ModuleType):
            return self._module(value)
        if isinstance(value, types.CodeType):
            shape = (value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount, value.co_flags)
            names = (value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars)
            return self.encode(
                ("code", sys.version_info[:2], value.co_code, value.co_exceptiontable, value.co_consts, shape, names)
            )
        if id(value) in self.met:
            return ["again", self.met[id(value)][0]]
        self.met[id(value)] = len(self.met), value
        if isinstance(value, types.FunctionType):
            return self._function(value)
        return self._class(value) if isinstance(value, type) else self._instance(value)

    def _function(self, function: types.FunctionType) -> Tree:
        module = function.__globals__.get("__name__")
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        filled = {name: cell.cell_contents for name, cell in cells.items() if _is_filled(cell)}
        if origins.owner_of(module) != "user":
            # A decorator's wrapper holds the user's functions, and plain settings. The rest is its own state.
            inner = {name: vars(function)[name] for name in ("__wrapped__", "registry") if name in vars(function)}
            held = {
                name: each for name, each in filled.items() if not inner or isinstance(each, int | float | str | tuple)
            }
            return [
                module,
                function.__qualname__,
                origins.version_of(str(module)),
                self.named("closure variable ", held | inner),
            ]

        codes = list(_code_objects(function.__code__))
        instructions = [instruction for code in codes for instruction in dis.get_instructions(code)]
        loaded = {each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        used = {
            name: function.__globals__[name] for name in sorted(loaded - {"__name__"}) if name in function.__globals__
        }
        outer, self.attributes = self.attributes, frozenset(name for code in codes for name in code.co_names)
        if loaded & _BY_NAME:
            raise UnsupportedError(f"a function that calls {min(loaded & _BY_NAME)}(), and so could depend on anything")
        tree = [
            function.__qualname__,
            self.encode(function.__code__),
            self.named(
                "",
                {
                    "defaults": function.__defaults__,
                    "keyword defaults": function.__kwdefaults__,
                    "attributes": vars(function),
                },
            ),
            self.named("closure variable ", filled),
            self.named("global ", used),
            [self._import(name) for name in _imported(instructions, function.__globals__.get("__package__"))],
        ]
        self.attributes = outer
        return tree

    def _import(self, name: str) -> Tree:
        if origins.owner_of(name) != "user":
            return origins.version_of(name.partition(".")[0])
        try:
            return self._module(importlib.import_module(name))
        except ImportError:
            return None

    def _module(self, module: types.ModuleType) -> Tree:
        if origins.owner_of(module.__name__) != "user":
            return [module.__name__, origins.version_of(module.__name__)]
        if module in self.open:
            return module.__name__
        # The source covers what is reached by a computed name; the live attributes cover what has been changed since.
        self.open.append(module)
        live = {name: value for name, value in sorted(vars(module).items()) if name in self.attributes}
        tree = [origins.sources_of(module.__name__), self.named(f"{module.__name__}.", live)]
        self.open.pop()
        return tree

    def _class(self, cls: type) -> Tree:
        module = cls.__module__ if isinstance(cls.__module__, str) else "builtins"  # it is not, in Cython's metaclasses
        if origins.owner_of(module) != "user":
            return [module, cls.__qualname__, origins.version_of(module)]
        members = {name: member for name, member in vars(cls).items() if not _INCIDENTAL.fullmatch(name)}
        fields = field_reader(cls)
        self.classes[cls] = len(self.classes)
        return [
            cls.__qualname__,
            fields and fields[0],
            self.encode((type(cls), *cls.__bases__)),
            self.named(f"{cls.__name__}.", members),
        ]

    def _instance(self, value: Any) -> Tree:
        """Objects are hashed by the state that would be copied with them."""
        state: Any
        if hasattr(type(value), "_fingerprinted"):
            state = value._fingerprinted()
        elif isinstance(value, property):
            state = value.fget, value.fset, value.fdel
        elif isinstance(value, functools.cached_property):
            state = value.func
        elif (callable(value) and "__wrapped__" in getattr(value, "__dict__", ())) or isinstance(
            value, classmethod | staticmethod
        ):
            state = value.__wrapped__
        elif isinstance(value, types.GetSetDescriptorType | types.MemberDescriptorType):
            state = value.__name__
        elif isinstance(value, types.MappingProxyType):
            state = dict(value)
        elif isinstance(value, np.ndarray) and value.dtype.hasobject:
            state = value.shape, value.ravel().tolist()
        elif type(value) is object and not self.attributes:
            raise UnsupportedError("a bare object(), which has no content")
        else:
            state = self._reduced(value)
        return [self.refer(type(value)), *self.each([state], lambda _: "")]

    def _reduced(self, value: Any) -> Any:
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            return super().unknown(value)
        if isinstance(reduced, str):  # the name of a global
            module = getattr(value, "__module__", None) or type(value).__module__
            return reduced, origins.sources_of(module)
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _imported(instructions: list[dis.Instruction], package: str | None) -> list[str]:
    """The modules that a function imports in its body, and the submodules that it may take from them."""
    real = [each for each in instructions if each.opname != "EXTENDED_ARG"]
    names = []
    for index, instruction in enumerate(real):
        if instruction.opname == "IMPORT_NAME":
            level, taken = (each.argval for each in real[index - 2 : index])
            name = importlib.util.resolve_name("." * level + instruction.argval, package)
            names += [name, *(f"{name}.{each}" for each in taken or ())]
    return names
