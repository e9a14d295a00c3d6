"""Telling an observation what the user's code does.

Python's audit events report most of it. The functions that raise no event are wrapped while any observation is open.
"""

import builtins
import contextlib
import functools
import importlib
import importlib.util
import os
import pathlib
import random
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

from ipuflow.cache import options
from ipuflow.cache.keys import memos, origins
from ipuflow.cache.keys.generators import GENERATORS, NO_SEED, Entropy, GlobalGenerator
from ipuflow.cache.keys.observation import Caller, Observation
from ipuflow.cache.keys.reads import Read

Handler = Callable[..., None]  # takes the observation, the caller, and the arguments of an event or a call

_current: ContextVar[Observation | None] = ContextVar("observation", default=None)
_lock = threading.RLock()
_open: list[Observation] = []
_replaced: dict[tuple[Any, str], tuple[Any, Any]] = {}  # by owner and name: its own attribute if any, and our wrapper


@contextlib.contextmanager
def observing(observation: Observation) -> Iterator[None]:
    with _lock:
        _open.append(observation)
        if len(_open) == 1:
            _install()
        else:
            for other in _open:
                other.had_company = True
    try:
        with _reporting_to(observation):
            yield
    finally:
        with _lock:
            _open.remove(observation)
            if not _open:
                _uninstall()
        observation.close()


def end_round() -> None:
    """Give back the memoised functions that stages have borrowed, unless one is still running on another thread."""
    with _lock:
        if not _open:
            memos.end_round()


@contextlib.contextmanager
def _reporting_to(observation: Observation | None) -> Iterator[None]:
    token = _current.set(observation)
    try:
        yield
    finally:
        _current.reset(token)


def _report(handler: Handler, /, *arguments: Any, **keywords: Any) -> None:
    observation = _current.get()
    if observation is None or not observation.is_open:
        return
    with _reporting_to(None):  # a handler reads files itself
        if caller := observation.caller(sys._getframe(1)):
            try:
                handler(observation, caller, *arguments, **keywords)
            except (TypeError, ValueError, OSError, ImportError) as error:  # most likely the call is wrong, and fails
                observation.lose_sight(caller, f"one of its calls could not be followed ({error})")


def _with_path(method: Handler) -> Handler:
    """A handler for a call that takes a path first. A descriptor was reported when it was opened."""

    def handler(observation: Observation, caller: Caller, path: Any = None, *_: Any, **keywords: Any) -> None:
        if not isinstance(path, int) and keywords.get("dir_fd") is None:
            method(observation, caller, "." if path is None else os.fsdecode(path))

    return handler


def _blind(reason: str) -> Handler:
    return lambda observation, caller, *_, **__: observation.lose_sight(caller, reason)


def _reading(read: Read) -> Handler:
    return lambda observation, caller, *_: observation.read(caller, read)


def _opened(observation: Observation, caller: Caller, path: Any, _mode: str | None, flags: int) -> None:
    if not isinstance(path, int):
        observation.open_file(caller, os.fsdecode(path), flags)


def _renamed(observation: Observation, caller: Caller, source: Any, target: Any, *_: Any) -> None:
    if not observation.is_own(os.fsdecode(source)):
        observation.lose_sight(caller, "it moves a file")
    observation.overwrite(os.fsdecode(target))


def _connected_to_database(observation: Observation, caller: Caller, path: str) -> None:
    if path.startswith("file:"):
        observation.lose_sight(caller, "it opens a database by its URI")
    for file in (path, f"{path}-wal"):
        observation.open_file(caller, file, os.O_RDONLY)


def _used_socket(observation: Observation, caller: Caller, connection: socket.socket, *_: Any) -> None:
    """asyncio wakes its own loop through a pair of local sockets, which is no use of the network."""
    if connection.family in (socket.AF_INET, socket.AF_INET6):
        observation.lose_sight(caller, "it uses the network")


def _loaded_library(observation: Observation, caller: Caller, _name: Any) -> None:
    if caller.is_user:
        observation.lose_sight(caller, "it loads compiled code")


_STARTS_A_PROCESS = _blind("it starts a process")
_AUDITED: dict[str, Handler] = {
    "open": _opened,
    "os.listdir": _with_path(Observation.list_folder),
    "os.scandir": _with_path(Observation.list_folder),
    "os.rename": _renamed,
    "os.remove": _with_path(lambda observation, _, path: observation.modify(path)),
    "os.chdir": _blind("it changes the working folder"),
    "sqlite3.connect": _with_path(_connected_to_database),
    "ctypes.dlopen": _loaded_library,
    "builtins.input": _blind("it reads standard input"),
    **dict.fromkeys(("socket.connect", "socket.bind", "http.client.send"), _blind("it uses the network")),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.fork", "os.posix_spawn", "os.spawn"), _STARTS_A_PROCESS),
    "_posixsubprocess.fork_exec": _STARTS_A_PROCESS,
}
_MAKES_SCRATCH = ("tempfile.mkdtemp", "tempfile.mkstemp")


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _AUDITED:
        _report(_AUDITED[event], *arguments)
    elif event in _MAKES_SCRATCH and (observation := _current.get()):
        with _reporting_to(None):
            observation.make_scratch(os.fsdecode(arguments[0]))


def _read_variable(observation: Observation, caller: Caller, _environment: Any, key: Any) -> None:
    name = os.fsdecode(key)
    observation.read(caller, Read("variable", name))
    if caller.is_user:
        observation.mention(caller, os.environ.get(name, ""))


def _read_option(observation: Observation, caller: Caller, scope: options.Scope, name: str) -> None:
    observation.read(caller, Read("option", name))
    observation.mention(caller, scope.settings.get(name, ""))


def _read_link(observation: Observation, caller: Caller, path: str) -> None:
    observation.read(caller, Read("link", path))


def _drew_entropy(observation: Observation, caller: Caller, *_: Any) -> None:
    """Libraries name their scratch files at random, so only the user's draws count."""
    if caller.is_user:
        observation.lose_sight(caller, NO_SEED)


def _seeded_instance(
    observation: Observation, caller: Caller, _generator: Any, a: Any = None, *_: Any, **__: Any
) -> None:
    """`a` is what `random.Random.seed` calls its seed. A copy is made with none, and then given a state."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, "random"):
        frame = frame.f_back
    if a is None and frame.f_globals.get("__name__") != "copy":
        _drew_entropy(observation, caller)


def _tracking_entropy(draw: Callable[[int], int]) -> Callable[[int], int]:
    """For the function from which NumPy seeds a generator that is given no seed."""

    def wrapper(bits: int) -> int:
        with _reporting_to(None):
            entropy = Entropy(draw(bits), sys._getframe(1))
        _report(Observation.note_entropy, entropy.fate)
        return entropy

    return wrapper


def _seeded(generator: GlobalGenerator, observation: Observation, _: Caller, *arguments: Any, **keywords: Any) -> None:
    if next(iter((*arguments, *keywords.values())), None) is not None:
        observation.seed(generator)


def _reporting_call(handler: Handler) -> Callable[[Any], Any]:
    """Make a wrapper that reports a call before it makes it."""

    def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            _report(handler, *arguments, **keywords)
            return function(*arguments, **keywords)

        return wrapper

    return wrap


def _reporting_path(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that makes the text of a path, which its caller may be about to hand to compiled code."""

    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        text = function(*arguments, **keywords)
        if _current.get() and isinstance(text, str):
            frame = sys._getframe(1)
            if frame.f_code.co_name == "__fspath__" and frame.f_back:
                frame = frame.f_back
            if origins.top_level(str(frame.f_globals.get("__name__"))) not in sys.stdlib_module_names:
                _report(Observation.mention, text)
        return text

    return wrapper


def _import_statement(observation: Observation, caller: Caller, *arguments: Any, **keywords: Any) -> None:
    """A relative one stays within a package that is covered already."""
    given = dict(zip(("name", "globals", "locals", "fromlist", "level"), arguments, strict=False)) | keywords
    if not given.get("level"):
        observation.import_module(caller, given["name"])


def _import_by_name(observation: Observation, caller: Caller, name: str, package: Any = None, level: int = 0) -> None:
    observation.import_module(caller, importlib.util.resolve_name("." * level + name, package))


def _reporting_import(handler: Handler) -> Callable[[Any], Any]:
    """As `_reporting_call`. What is imported may also have a global random generator."""

    def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            _report(handler, *arguments, **keywords)
            module = function(*arguments, **keywords)
            _report(_imported_generator)
            return module

        return wrapper

    return wrap


def _imported_generator(observation: Observation, _: Caller) -> None:
    if observation.note_new_generators():
        with _lock:
            for other in _open:
                other.note_new_generators()
            _wrap_seed_functions()


def _inheriting(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, for another thread, but reporting to this thread's observation and seeing its options."""
    observation = _current.get()
    scope = options.current_scope()
    if observation is None:
        return function

    def inheritor(*arguments: Any, **keywords: Any) -> Any:
        with _reporting_to(observation), options.entering(scope):
            return function(*arguments, **keywords)

    return inheritor


def _inheriting_start(start: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(thread: Any) -> Any:
        if _current.get():
            thread.run = _inheriting(thread.run)
        return start(thread)

    return wrapper


def _inheriting_submit(submit: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(pool: Any, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        return submit(pool, _inheriting(function), *arguments, **keywords)

    return wrapper


@functools.cache
def _add_audit_hook() -> None:
    sys.addaudithook(_audit)  # Python has no way to remove one


def _install() -> None:
    import multiprocessing.process

    _add_audit_hook()
    environment = type(os.environ)
    _wrap(environment, "__getitem__", _reporting_call(_read_variable))
    _wrap(environment, "__iter__", _reporting_call(_reading(Read("environment"))))
    _wrap(options.Scope, "note_read", _reporting_call(_read_option))
    for name in ("stat", "lstat", "access"):
        _wrap(os, name, _reporting_call(_with_path(Observation.look_at)))
    _wrap(os, "readlink", _reporting_call(_with_path(_read_link)))
    _wrap(os, "getcwd", _reporting_call(_reading(Read("working folder"))))
    _wrap(os, "urandom", _reporting_call(_drew_entropy))
    _wrap(random, "_urandom", _reporting_call(_drew_entropy))
    _wrap(random.Random, "seed", _reporting_call(_seeded_instance))
    _wrap(sys.modules["numpy.random.bit_generator"], "randbits", _tracking_entropy)
    _wrap(pathlib.PurePath, "__str__", _reporting_path)
    for name in ("join", "expanduser", "abspath"):
        _wrap(os.path, name, _reporting_path)
    for name in ("send", "sendall", "sendto"):  # a connection that is open already raises no event
        _wrap(socket.socket, name, _reporting_call(_used_socket))
    _wrap(multiprocessing.process.BaseProcess, "start", _reporting_call(_STARTS_A_PROCESS))
    _wrap(builtins, "__import__", _reporting_import(_import_statement))
    _wrap(sys.modules["importlib._bootstrap"], "_gcd_import", _reporting_import(_import_by_name))
    _wrap(threading.Thread, "start", _inheriting_start)
    _wrap(ThreadPoolExecutor, "submit", _inheriting_submit)
    _wrap_seed_functions()


def _wrap_seed_functions() -> None:
    for generator in GENERATORS:
        if generator.state() is not None:
            handler = functools.partial(_seeded, generator)
            _wrap(sys.modules[generator.module], generator.seed_function, _reporting_call(handler))


def _wrap(owner: Any, name: str, make_wrapper: Callable[[Any], Any]) -> None:
    if (owner, name) in _replaced:
        return
    function = getattr(owner, name)
    wrapper = functools.wraps(function)(make_wrapper(function))
    _replaced[owner, name] = vars(owner).get(name), wrapper
    setattr(owner, name, wrapper)
    for supported in _os_capabilities():  # shutil looks its functions up in these
        if function in supported:
            supported.add(wrapper)


def _uninstall() -> None:
    for (owner, name), (original, wrapper) in _replaced.items():
        for supported in _os_capabilities():
            supported.discard(wrapper)
        if vars(owner).get(name) is not wrapper:  # someone else has replaced it since
            continue
        if original is None:
            delattr(owner, name)
        else:
            setattr(owner, name, original)
    _replaced.clear()


def _os_capabilities() -> list[set[Any]]:
    return [os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids]


def _after_fork() -> None:
    """The child has none of the threads whose stages were being observed."""
    global _lock
    _lock = threading.RLock()
    _open[:] = [observation for observation in _open if observation is _current.get()]
    if not _open:
        _uninstall()


os.register_at_fork(after_in_child=_after_fork)
