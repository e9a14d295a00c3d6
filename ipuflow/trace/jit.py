"""From a traced function to a callable. The machine code is kept beside the module's own bytecode."""

import contextlib
import ctypes
import hashlib
import importlib.util
import inspect
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec

from ipuflow.files import write_atomically
from ipuflow.sources import digest_of_module
from ipuflow.trace.builder import Module
from ipuflow.trace.lift import define, parameter_types, symbol_of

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


def _load(function: Callable[..., Any]) -> tuple[Any, Any]:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.get_process_triple()
    generic = bool(os.environ.get("IPUFLOW_GENERIC_CPU"))
    cpu, features = ("", "") if generic else (llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu=cpu, features=features, opt=2, jit=True)

    def build() -> bytes:
        module = Module(has_half_conversions="+f16c" in features or triple.startswith(("aarch64", "arm64")))
        define(function, module, exported=True)
        parsed = llvm.parse_assembly(str(module))
        parsed.triple, parsed.data_layout = triple, str(machine.target_data)
        parsed.verify()
        passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
        passes.getModulePassManager().run(parsed, passes)
        return bytes(machine.emit_object(parsed))

    code = _remembered(function, f"{llvm.llvm_version_info} {triple} {cpu} {features}", build)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, *parameter_types(function).values())
    return signature(engine.get_function_address(symbol_of(function))), engine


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
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, hashlib.sha256(key + code).digest() + code)
    return code
