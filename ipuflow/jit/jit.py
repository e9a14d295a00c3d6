"""From a traced function to a callable. The machine code is kept beside the module's own bytecode."""

import contextlib
import ctypes
import hashlib
import importlib.util
import inspect
import os
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec

from ipuflow.base.files import write_atomically
from ipuflow.base.sources import digest_of_module
from ipuflow.jit.builder import Module
from ipuflow.jit.lift import define, parameter_types, symbol_of, tracing

_Parameters = ParamSpec("_Parameters")
_lock = threading.Lock()
_loaded: dict[object, tuple[Any, Any]] = {}  # each function's callable, and the engine that owns its code


def compiled(function: Callable[_Parameters, Any]) -> Callable[_Parameters, int]:
    """A `@native` function as machine code. A call releases the GIL."""
    with _lock:
        if function not in _loaded:
            _loaded[function] = _load(inspect.unwrap(function))
    result: Callable[_Parameters, int] = _loaded[function][0]
    return result


class MachineCode(NamedTuple):
    address: int
    engine: object  # which owns it


def compile_now(body: Callable[..., Any]) -> MachineCode:
    """Compile an ordinary function, such as a closure, by calling it with traced arguments.

    No two of its pointers may be used to reach the same bytes. Nothing is kept on disk.
    """
    with _lock:
        module = _new_module()
        with tracing(body, module, pointer="ptr noalias") as arguments:
            body(**arguments)
        return _link(_object_of(module, is_quick=True), symbol_of(body))


@cache
def _host() -> tuple[str, str, str]:
    """The triple, the CPU and its features."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if os.environ.get("IPUFLOW_GENERIC_CPU"):
        return llvm.get_process_triple(), "", ""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _new_machine() -> Any:
    import llvmlite.binding as llvm

    triple, cpu, features = _host()
    return llvm.Target.from_triple(triple).create_target_machine(cpu=cpu, features=features, opt=2, jit=True)


def _new_module() -> Module:
    triple, _, features = _host()
    return Module(has_half_conversions="+f16c" in features or triple.startswith(("aarch64", "arm64")))


def _object_of(module: Module, is_quick: bool = False) -> bytes:
    """`is_quick` suits code with no calls and few branches, on which LLVM's other passes only take time."""
    import llvmlite.binding as llvm

    machine = _new_machine()
    parsed = llvm.parse_assembly(str(module))
    parsed.triple = _host()[0]
    parsed.data_layout = str(machine.target_data)
    parsed.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    # Level 2 and these passes cost much time to compile, and gain nothing on code like ours.
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, options)
    if is_quick:
        manager = llvm.create_new_module_pass_manager()
        manager.add_simplify_cfg_pass()
        manager.add_instruction_combine_pass()
        manager.add_simplify_cfg_pass()
    else:
        manager = passes.getModulePassManager()
    manager.run(parsed, passes)
    return bytes(machine.emit_object(parsed))


def _link(code: bytes, symbol: str) -> MachineCode:
    import llvmlite.binding as llvm

    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return MachineCode(engine.get_function_address(symbol), engine)


def _load(function: Callable[..., Any]) -> tuple[Any, Any]:
    import llvmlite.binding as llvm

    def build() -> bytes:
        module = _new_module()
        define(function, module, exported=True)
        return _object_of(module)

    code = _link(_remembered(function, f"{llvm.llvm_version_info} {' '.join(_host())}", build), symbol_of(function))
    return ctypes.CFUNCTYPE(ctypes.c_int64, *parameter_types(function).values())(code.address), code


def _remembered(function: Callable[..., Any], target: str, build: Callable[[], bytes]) -> bytes:
    """Like a .pyc file, the code lies in __pycache__, and so is only as writable as the source itself."""
    if not function.__module__.startswith("ipuflow."):
        return build()
    bytecode = Path(importlib.util.cache_from_source(function.__code__.co_filename))
    path = bytecode.with_suffix(f".{function.__name__}.{hashlib.sha256(target.encode()).hexdigest()[:8]}.o")
    key = (digest_of_module(function.__module__) + target).encode()
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == hashlib.sha256(key + stored[32:]).digest():
            return stored[32:]
    code = build()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)  # under PYTHONPYCACHEPREFIX it is a whole tree
        write_atomically(path, hashlib.sha256(key + code).digest() + code)
    return code
