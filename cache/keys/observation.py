"""The record of one run of the user's code: what it read, and whether that is all that it depended on."""

import functools
import importlib
import os
import stat
import sys
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from types import FrameType
from typing import NamedTuple

from ipuflow.base.redaction import redacted
from ipuflow.cache.keys import memos, origins
from ipuflow.cache.keys.generators import GENERATORS, NO_SEED, EntropyFate, GlobalGenerator
from ipuflow.cache.keys.reach import Reach, may_open_files_natively
from ipuflow.cache.keys.reads import Read, ReadLog, file_status

MAX_READS = 100_000

# What these read is code that the key covers already, or scratch space. It has no bearing on a result.
_BOOKKEEPING = (
    "importlib._bootstrap",
    "linecache",
    "tempfile",
    "ipuflow.base.callers",
    "ipuflow.base.redaction",
    "ipuflow.base.sources",
    "ipuflow.jit.",
)
_STAGE_CALLER = "ipuflow.cache.task"


class Caller(NamedTuple):
    """Who is behind an event."""

    is_user: bool  # the user's code, directly or through the standard library
    logs: list[ReadLog]  # the stage's, and those of the memoised functions that it is inside


class Observation:
    def __init__(self, reach: Reach, settings: Mapping[str, str], private_paths: Iterable[str]) -> None:
        self.log = ReadLog()
        self.is_open = True
        self.had_company = False  # whether another stage of the user's ran in this process meanwhile
        self._reach = reach
        self._settings = settings
        self._memo_logs = [memos.lend(function) for function in reach.memoised]
        self._private = tuple(os.path.realpath(path) + os.sep for path in private_paths)
        self._own: set[str] = set()  # real paths that hold only what the stage put there, so are no inputs
        self._outputs: set[str] = set()
        self._modified: set[str] = set()
        self._status_when_opened: dict[str, str] = {}
        self._owners: dict[str, str] = {}
        self._files_in = functools.cache(_data_files)
        self._generator_states: dict[GlobalGenerator, object] = {}
        self._seeded: set[GlobalGenerator] = set()
        self._entropy: list[tuple[Caller, EntropyFate]] = []
        importlib.import_module("numpy.random")  # which NumPy would load on first use, too late to see its state
        self.note_new_generators()

        stage = Caller(True, [self.log])
        for module in sorted({"numpy", *reach.modules}):
            self.read(stage, Read("library", module))
        for text in reach.texts:
            self.mention(stage, text)

    def caller(self, frame: FrameType | None) -> Caller | None:
        """None for the import of a library, and for other bookkeeping."""
        logs = [self.log]
        owners: list[str] = []  # of the frames so far, leaving out the standard library's and our hooks
        while frame and (module := str(frame.f_globals.get("__name__"))) != _STAGE_CALLER:
            if "user" not in owners:
                is_library_import = frame.f_code.co_name == "<module>" and self._owner(module) != "user"
                if is_library_import or module.startswith(_BOOKKEEPING):
                    return None
                if origins.top_level(module) not in sys.stdlib_module_names and not module.startswith(__package__):
                    owners.append(self._owner(module))
            if log := memos.log_for(frame.f_code):
                logs.append(log)
            frame = frame.f_back
        return Caller(owners[:1] == ["user"], logs)

    def _owner(self, module: str) -> str:
        if module not in self._owners:
            self._owners[module] = origins.owner_of(module)
        return self._owners[module]

    def read(self, caller: Caller, read: Read) -> None:
        if len(self.log.digests) >= MAX_READS:
            self.lose_sight(caller, f"it reads more than {MAX_READS:,} files")
        elif any(read not in log.digests for log in caller.logs):
            digest = read.digest(self._settings)
            for log in caller.logs:
                log.digests.setdefault(read, digest)

    def lose_sight(self, caller: Caller, reason: str) -> None:
        for log in caller.logs:
            log.blind_spot = log.blind_spot or reason

    def open_file(self, caller: Caller, path: str, flags: int) -> None:
        if path == os.devnull:
            return
        if flags & os.O_TRUNC or (flags & os.O_CREAT and not flags & os.O_APPEND and not os.path.exists(path)):
            self.overwrite(path)
        if self.is_own(path):
            return
        if flags & os.O_ACCMODE != os.O_WRONLY:
            if os.path.isdir(path):
                self.list_folder(caller, path)
            elif os.path.realpath(path) in self._modified:
                self.lose_sight(caller, f"it reads {path} after changing it")
            elif os.path.exists(path) and not stat.S_ISREG(os.stat(path).st_mode):
                self.lose_sight(caller, f"it reads {path}, which is a device or a pipe")
            else:
                self._status_when_opened.setdefault(path, file_status(path))
                self.read(caller, Read("file", path))
        if flags & os.O_ACCMODE != os.O_RDONLY:
            self.modify(path)

    def look_at(self, caller: Caller, path: str) -> None:
        if not self.is_own(path):
            self.read(caller, Read("status", path))

    def list_folder(self, caller: Caller, path: str) -> None:
        """A listing gives sizes too, and its files may go on to compiled code, so each file's status counts."""
        if not self.is_own(path):
            self.read(caller, Read("folder", path))
            for file in _data_files(path):
                self.look_at(caller, file)

    def mention(self, caller: Caller, text: str) -> None:
        """Note some text that may name a file or a folder, or be the start or the end of a file's name."""
        path = os.path.expanduser(text)
        if not path.strip("./"):
            return
        reads = []
        if os.path.isdir(path):
            reads.append(Read("folder", path))
            files = _data_files(path)
        elif os.path.exists(path):
            files = [path]
        elif folder := os.path.dirname(path):  # as in f"data/part{number}"
            files = [file for file in self._files_in(folder) if file.startswith(path)]
        else:  # as in f"{name}.parquet"
            files = [file for file in self._files_in(os.curdir) if file.endswith(path)] if "." in path else []
        reads += [Read("status", file) for file in files]
        for read in reads:
            if any(read not in log.mentions for log in caller.logs) and not self.is_own(read.name):
                digest = read.digest(self._settings)
                for log in caller.logs:
                    log.mentions.setdefault(read, digest)

    def make_scratch(self, path: str) -> None:
        self._own.add(os.path.realpath(path))

    def overwrite(self, path: str) -> None:
        self._own.add(os.path.realpath(path))
        self._outputs.add(path)

    def modify(self, path: str) -> None:
        self._modified.add(os.path.realpath(path))

    def is_own(self, path: str) -> bool:
        real = os.path.realpath(path)
        return real.startswith(self._private) or not self._own.isdisjoint((real, *map(str, PurePath(real).parents)))

    def import_module(self, caller: Caller, module: str) -> None:
        top = origins.top_level(module)
        if top in sys.stdlib_module_names and self._owner(module) == "library":
            return
        if self._owner(module) == "ipuflow":
            self.read(caller, Read("library", module))
        elif self._owner(module) == "library" or not (top in sys.modules or origins.paths_of(top)):
            self.read(caller, Read("library", top))  # one that is missing may be installed later
        elif module not in self._reach.user_imports:
            self.lose_sight(caller, f"it imports {module} by name")

    def note_new_generators(self) -> bool:
        """Take the state of each one that has been imported by now. Returns whether there were any."""
        states = {generator: generator.state() for generator in GENERATORS if generator not in self._generator_states}
        imported = {generator: state for generator, state in states.items() if state is not None}
        self._generator_states |= imported
        return bool(imported)

    def seed(self, generator: GlobalGenerator) -> None:
        """What is drawn after a seed that the stage sets does not depend on the state from before."""
        if generator.state() == self._generator_states.get(generator):
            self._seeded.add(generator)
        elif generator not in self._seeded:
            self._used_generator(generator)

    def note_entropy(self, caller: Caller, fate: EntropyFate) -> None:
        self._entropy.append((caller, fate))

    def _used_generator(self, generator: GlobalGenerator) -> None:
        caller = Caller(True, [self.log, *self._memo_logs])
        self.lose_sight(caller, f"the global generator of {generator.module} was used while it ran")

    def close(self) -> None:
        """Complete the log."""
        self.is_open = False
        self._check_generators()
        for memo_log in self._memo_logs:
            self.log.include(memo_log)
        self._settle_inputs()
        self._add_outputs()
        names = "\n".join(read.name for read in self.log.digests)
        if redacted(names) != names:
            self.log.blind_spot = "the name of something that it reads holds a secret"
        self.log.blind_spot = self._reach.blind_spot() or self.log.blind_spot

    def _check_generators(self) -> None:
        for caller, fate in self._entropy:
            if not fate.is_discarded:
                self.lose_sight(caller, NO_SEED)
        for generator in GENERATORS:
            is_reproducible = generator in self._seeded and not self.had_company
            if generator.state() != self._generator_states.get(generator) and not is_reproducible:
                self._used_generator(generator)

    def _settle_inputs(self) -> None:
        log = self.log
        for path, status in self._status_when_opened.items():
            if file_status(path) != status:
                log.blind_spot = f"{path} changed while it ran"
        if may_open_files_natively({read.name for read in log.digests if read.kind == "library"}):
            mentions = {read: digest for read, digest in log.mentions.items() if not self._is_written(read.name)}
            log.digests = mentions | log.digests
        # A file's content says more than its status, and does not change when the file is touched or copied.
        opened = {os.path.realpath(read.name) for read in log.digests if read.kind == "file"}
        for read in list(log.digests):
            if read.kind == "status" and os.path.realpath(read.name) in opened:
                del log.digests[read]

    def _add_outputs(self) -> None:
        """A hit writes nothing, so it stands only while the files that the stage wrote are as it left them."""
        for path in self._outputs:
            is_kept = os.path.isfile(path) and not os.path.realpath(path).startswith(self._private)
            if is_kept and os.path.getsize(path):
                self.read(Caller(True, [self.log]), Read("file", path))

    def _is_written(self, path: str) -> bool:
        return os.path.realpath(path) in self._modified or self.is_own(path)


def _data_files(folder: str) -> list[str]:
    """Python files are left out, since the key has the code that matters, without its comments."""
    try:
        with os.scandir(folder) as entries:
            return [entry.path for entry in entries if entry.is_file() and not entry.name.endswith(".py")]
    except (OSError, ValueError):
        return []
