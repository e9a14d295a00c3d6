"""Digests of anything that a stage can reach, code included.

The user's functions and classes are hashed as they are in memory: bytecode without line numbers, with the globals,
closure cells and defaults that it uses. A module counts only for the attributes that are written after its name, unless
it is passed on, and then it counts whole. ipuflow's code is hashed by source, and libraries by version.
"""

import builtins
import contextlib
import copyreg
import functools
import hashlib
import importlib
import re
import sys
import types
import weakref
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from ipuflow.cache.keys import bytecode, generators, memos, origins
from ipuflow.cache.keys.reach import Reach
from ipuflow.cache.keys.versions import version_of
from ipuflow.cache.problems import UnhashableError
from ipuflow.cache.values import (
    Encoded,
    Encoder,
    Tree,
    UnencodableError,
    content_digests,
    field_reader,
    find_class,
    text_digest,
)

# The user's classes that have been hashed, by digest. A stored value can only be rebuilt as one of these.
KNOWN_CLASSES: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()

# Attributes of a class or a module that say where it was written, or that Python derives or adds later.
_INCIDENTAL = re.compile(
    r"__(dict|weakref|module|doc|firstlineno|static_attributes|slotnames|annotat\w+|dataclass_\w+|orig_bases)__"
    r"|__(name|package|loader|spec|path|file|cached|builtins|warningregistry)__"
    r"|__parameters__|_abc_impl|_value2member_map_|_hashable_values_"
)
_BY_NAME = {"globals", "eval", "exec"}  # code that uses these can reach anything in its module
_SETTINGS = (bool, int, float, str, bytes, tuple, list, dict, type(None))
_LONGEST_PATH = 1024
_MOST_TEXTS = 20_000
_MOST_PASSES = 4


class Fingerprint(NamedTuple):
    digest: str
    reach: Reach


def encode(value: Any) -> Encoded:
    """For storing. Raises `UnencodableError`."""
    encoder = Encoder()
    return encoder.finish(encoder.encode(value), class_digest)


def fingerprint(value: Any, what: str) -> Fingerprint:
    """For a value that need not be storable. `what` names it in an error."""
    hasher, tree = _walk(value, what)
    if not isinstance(value, type):
        for cls in hasher.classes:  # a stage that can reach a class may have stored one
            if field_reader(cls) or issubclass(cls, Enum):
                class_digest(cls)
    versions = [version_of(module) for module in sorted(hasher.reach.modules)]
    return Fingerprint(text_digest(tree, content_digests(hasher.packed, *hasher.arrays), versions), hasher.reach)


def reach_of(value: Any, what: str) -> Reach:
    """The same, without the cost of hashing large arrays."""
    return _walk(value, what)[0].reach


def _walk(value: Any, what: str) -> tuple["_Hasher", Tree]:
    for _ in range(_MOST_PASSES):
        hasher = _Hasher()
        modules_before = len(sys.modules)
        try:
            tree = hasher.encode(value)
        except UnencodableError as error:
            raise UnhashableError(
                f"cannot hash {error.location(what)}: it is {error.description}. Pass plain data, arrays or "
                "ipu.File(...) instead, or make the object inside the stage"
            ) from None
        # Following an import adds to the attributes of its package, which may have been hashed already.
        if len(sys.modules) == modules_before or not hasher.reach.has_user_code:
            break
    return hasher, tree


def class_digest(cls: type) -> str:
    if not _is_users_class(cls):
        return version_of(cls.__module__)
    digest = fingerprint(cls, f"class {cls.__qualname__}").digest
    KNOWN_CLASSES[digest] = cls
    return digest


def _module_of(value: Any) -> str:
    module = getattr(value, "__module__", None)
    return module if isinstance(module, str) else "builtins"  # it is not, in Cython's metaclasses


def _is_users_class(cls: type) -> bool:
    """A class that a library made on request, such as a named tuple, bears the library's name but is not its code."""
    module = _module_of(cls)
    owner = origins.owner_of(module)
    if owner != "library" or find_class(module, cls.__qualname__) is cls:
        return owner == "user"
    return bool(field_reader(cls)) or issubclass(cls, Enum) or module in ("abc", "types")


def _is_users(value: Any) -> bool:
    if isinstance(value, types.FunctionType):
        return origins.owner_of(value.__globals__.get("__name__")) == "user"
    return not isinstance(value, types.ModuleType) and _is_users_class(
        value if isinstance(value, type) else type(value)
    )


def _closure(function: types.FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            variables[name] = cell.cell_contents
    return variables


class _Hasher(Encoder):
    unseen_types = frozenset()

    def __init__(self) -> None:
        super().__init__()
        self.reach = Reach()
        self.met: dict[int, tuple[int, Any]] = {}  # by id: the order in which it was met, and itself, kept alive

    def encode(self, value: Any) -> Tree:
        if type(value) is str and len(value) <= _LONGEST_PATH and len(self.reach.texts) < _MOST_TEXTS:
            self.reach.texts.add(value)
        return super().encode(value)

    def refer(self, cls: type) -> Tree:
        return self.unknown(cls)

    def is_derived(self, cls: type, attribute: str) -> bool:
        """The user's cached properties may hold anything, such as what a file once said."""
        return super().is_derived(cls, attribute) and not _is_users_class(cls)

    def named(self, label: str, parts: Mapping[str, Any]) -> Tree:
        names = list(parts)
        return [names, self.encode_all(parts.values(), lambda index: f" -> {label}{names[index]}")]

    def named_where_possible(self, parts: Mapping[str, Any]) -> tuple[Tree, set[str]]:
        """For state that the code may never touch. Also returns the names of the parts that cannot be hashed."""
        trees = []
        left_out = set()
        for name, part in parts.items():
            met_before = len(self.met)
            try:
                trees.append(self.named("", {name: part}))
            except UnencodableError:
                left_out.add(name)
                while len(self.met) > met_before:  # or a later use would refer to what is not in the tree
                    self.met.popitem()
        return trees, left_out

    def unknown(self, value: Any) -> Tree:
        if isinstance(value, types.CodeType):
            shape = (value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount, value.co_flags)
            names = (value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars)
            body = self.encode((sys.version_info[:2], value.co_code, value.co_exceptiontable, value.co_consts, shape))
            return ["code", body, names]
        if id(value) in self.met:
            return ["again", self.met[id(value)][0]]
        self.met[id(value)] = len(self.met), value
        if isinstance(value, types.ModuleType):
            return self._module(value)
        if isinstance(value, types.FunctionType):
            return self._users_function(value) if _is_users(value) else self._library_function(value)
        return self._class(value) if isinstance(value, type) else self._instance(value)

    def _by_version(self, module: str) -> str:
        is_ours = origins.owner_of(module) == "ipuflow"
        self.reach.modules.add(module if is_ours else origins.top_level(module))
        return module

    def _library_function(self, function: types.FunctionType) -> Tree:
        """A decorator's wrapper holds the user's functions and settings. What cannot be hashed is its own state."""
        self.reach.names.add(function.__name__)
        wrapped = {name: value for name, value in vars(function).items() if name in ("__wrapped__", "registry")}
        is_single_dispatch = "registry" in wrapped  # whose closure holds a cache that changes with every call
        held, _ = self.named_where_possible({} if is_single_dispatch else _closure(function))
        module = self._by_version(function.__globals__["__name__"])
        return [module, function.__qualname__, self.named("", wrapped), held]

    def _users_function(self, function: types.FunctionType) -> Tree:
        used = bytecode.references(function.__code__, function.__globals__.get("__package__"))
        global_names = {path[0] for path in used.globals}
        if by_name := global_names & _BY_NAME:
            raise UnencodableError(f"a function that calls {min(by_name)}(), and so could depend on anything")
        self.reach.has_user_code = True
        self.reach.names |= used.attributes | (global_names & vars(builtins).keys())

        closure = _closure(function)
        unused_cells = closure.keys() - {path[0] for path in used.cells}  # such as the one that `super()` reads
        state = {
            "defaults": function.__defaults__,
            "keyword defaults": function.__kwdefaults__,
            "attributes": vars(function),
        }
        # A name that the function's module lacks may have been added to the builtins.
        added_builtins = {("builtins", name) for name in global_names - function.__globals__.keys()}
        return [
            function.__name__,
            function.__qualname__,
            self.encode(function.__code__),
            self.named("", state),
            self._variables("closure variable ", closure, used.cells | {(name,) for name in unused_cells}),
            self._variables("global ", function.__globals__, used.globals - {("__name__",)}),
            self._variables("global ", {"builtins": builtins}, added_builtins),
            [self._import(module, taken) for module, taken in used.imports],
        ]

    def _variables(self, label: str, scope: Mapping[str, Any], paths: Iterable[bytecode.AttributePath]) -> Tree:
        values: dict[str, Any] = {}
        for path in sorted(paths):
            if path[0] in scope:
                values |= self._follow(scope[path[0]], path)
        return self.named(label, values)

    def _follow(self, value: Any, path: bytecode.AttributePath) -> dict[str, Any]:
        """Go along a path for as long as it leads through modules. Returns what it ends at, by its dotted name."""
        name, *attributes = path
        while isinstance(value, types.ModuleType) and attributes and not _INCIDENTAL.fullmatch(attributes[0]):
            if origins.owner_of(value.__name__) == "library":
                return self._changes_to_library(value, name, attributes)
            attribute = attributes.pop(0)
            name = f"{name}.{attribute}"
            if origins.owner_of(value.__name__) == "ipuflow" and value.__name__ != "ipuflow":
                self._by_version(value.__name__)
                if not isinstance(getattr(value, attribute, None), types.ModuleType):
                    return {}
            try:
                value = getattr(value, attribute)  # which makes a lazy package import it
            except (AttributeError, ImportError):
                return {f"{name}, which is missing": None}
        return {name: value}

    def _changes_to_library(self, module: types.ModuleType, name: str, attributes: list[str]) -> dict[str, Any]:
        """Its version stands for a library, except where the user has set one of its variables or patched it."""
        self._by_version(module.__name__)
        if generators.is_global_call(called := ".".join((module.__name__, *attributes))):
            self.reach.generator_calls.add(called)
        value: Any = module
        for depth, attribute in enumerate(attributes, start=1):
            if not isinstance(value, types.ModuleType) or attribute not in vars(value):
                break
            value = vars(value)[attribute]
            dotted = ".".join((name, *attributes[:depth]))
            if _is_users(value):
                return {dotted: value}
            # Deeper variables are left out, since they appear only once a lazy library has been used.
            if depth == 1 and type(value) in _SETTINGS and value is not sys.modules:
                return {dotted: self.named_where_possible({attribute: value})[0]}
        return {}

    def _import(self, name: str, taken: tuple[str, ...]) -> Tree:
        """What a statement in a function's body imports."""
        if origins.owner_of(name) != "user":
            return self._by_version(name)
        try:
            module = importlib.__import__(name, fromlist=taken)
        except ImportError:
            return None
        self.reach.user_imports |= {name, *(f"{name}.{attribute}" for attribute in taken)}
        return self._variables("", {name: module}, [(name, attribute) for attribute in taken] if taken else [(name,)])

    def _module(self, module: types.ModuleType) -> Tree:
        if origins.owner_of(module.__name__) != "user":
            return self._by_version(module.__name__)
        self.reach.has_user_code = True
        attributes = {name: value for name, value in sorted(vars(module).items()) if not _INCIDENTAL.fullmatch(name)}
        tree, left_out = self.named_where_possible(attributes)
        self.reach.unhashable |= left_out
        return [module.__name__, tree]

    def _compiled_code(self, module: str) -> Tree:
        """What stands for a function or class that has no bytecode: a version, or the user's extension module."""
        if origins.owner_of(module) != "user":
            return self._by_version(module)
        self.reach.has_user_code = True
        file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
        return hashlib.sha256(file.read_bytes()).hexdigest() if file.suffix in (".so", ".pyd") else None

    def _class(self, cls: type) -> Tree:
        if not _is_users_class(cls):
            return [self._by_version(_module_of(cls)), cls.__qualname__]
        self.reach.has_user_code = True
        members = {name: member for name, member in vars(cls).items() if not _INCIDENTAL.fullmatch(name)}
        fields = field_reader(cls)
        self.classes[cls] = len(self.classes)
        return [
            cls.__qualname__,
            self._compiled_code(_module_of(cls)),
            fields and fields[0],
            self.encode((type(cls), *cls.__bases__)),
            self.named(f"{cls.__name__}.", members),
        ]

    def _instance(self, value: Any) -> Tree:
        """Objects are hashed by the state that would be copied with them, and the user's by all their attributes."""
        cls = self.refer(type(value))
        state = self.encode_all([self._state(value)], lambda _: "")
        if not _is_users_class(type(value)):
            return [cls, state]
        copies_everything = all(
            getattr(type(value), method) is getattr(object, method)
            for method in ("__getstate__", "__reduce__", "__reduce_ex__")
        )
        attributes: Any = None if copies_everything else object.__getstate__(value)
        if isinstance(attributes, tuple):  # those in its dict, and those in slots
            attributes = (attributes[0] or {}) | attributes[1]
        return [cls, state, self.named_where_possible(attributes or {})[0]]

    def _state(self, value: Any) -> Any:
        if hasattr(type(value), "_fingerprinted"):
            return value._fingerprinted()
        if isinstance(value, property):
            return value.fget, value.fset, value.fdel
        if isinstance(value, functools.cached_property):
            return value.func
        if isinstance(value, classmethod | staticmethod):
            return value.__wrapped__
        if isinstance(value, memos.MemoisedFunction):
            return self._memoised(value)
        if isinstance(value, types.GetSetDescriptorType | types.MemberDescriptorType):
            return value.__name__
        if isinstance(value, types.MappingProxyType):
            return dict(value)
        if isinstance(value, PurePath):
            return str(value)
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            return value.dtype, value.shape, value.ravel().tolist()
        if type(value) is object and not self.reach.has_user_code:
            raise UnencodableError("a bare object(), which has no content")
        return _tensor_state(value) or self._reduced(value)

    def _memoised(self, function: Any) -> Any:
        if origins.owner_of(_module_of(function)) != "user":
            return function.__wrapped__
        if not (held := memos.results_held(function)):
            self.reach.memoised.append(function)
            return function.__wrapped__
        self.reach.has_memoised_results = self.reach.has_user_code = True
        tree, left_out = self.named_where_possible({"results": held})
        if left_out:
            self.reach.unhashable.add(f"a result of {function.__name__}")
            self.reach.names.add(f"a result of {function.__name__}")
        return function.__wrapped__, tree

    def _reduced(self, value: Any) -> Any:
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            return super().unknown(value)
        if isinstance(reduced, str):  # the name of a global
            self.reach.names.add(reduced)
            module = _module_of(value if hasattr(value, "__module__") else type(value))
            return reduced, self._compiled_code(module)
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _tensor_state(value: Any) -> Any:
    """PyTorch pickles a tensor with its address in memory, so equal ones would differ. None for anything else."""
    torch: Any = sys.modules.get("torch")
    if not hasattr(torch, "Tensor") or not issubclass(type(value), torch.Tensor):
        return None
    if value.layout is not torch.strided or value.is_quantized or value.is_meta:
        return None
    elements = value.detach().cpu().resolve_conj().resolve_neg().reshape(-1)
    content = elements.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy()
    description = str(value.dtype), str(value.device), tuple(value.shape), value.requires_grad
    return description, content, value.grad if value.is_leaf else None, vars(value)
