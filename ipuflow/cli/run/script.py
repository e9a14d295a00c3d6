"""Executing a pipeline file, and finding what it asks for."""

import contextlib
import functools
import importlib.machinery as machinery
import sys
import tokenize
import traceback
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from ipuflow.base.callers import is_ours, location
from ipuflow.base.errors import Error
from ipuflow.cache import options
from ipuflow.cache.artifacts import Artifact, StageResult
from ipuflow.cache.executor import Executor, using
from ipuflow.cache.keys import origins
from ipuflow.cache.schedulers import cluster_address
from ipuflow.cli.kinds import FileKind, expect
from ipuflow.cli.run.request import RunRequest
from ipuflow.stages.pipeline import STAGES, Pipeline
from ipuflow.stages.run.profile import summary

MAX_BYTES = 16 << 20
_MODULE = "__pipeline__"  # not __main__, so that a file can also run itself under `if __name__ == "__main__"`


class ScriptError(Error):
    """A pipeline file, or what the command line says about it, is wrong."""


@dataclass
class Job:
    """One entry of the file's `pipeline`, with the artifacts of each stage that is asked for."""

    name: str | None
    pipeline: Pipeline | None
    stages: dict[str, list[Artifact]]

    @property
    def artifacts(self) -> list[Artifact]:
        return [artifact for artifacts in self.stages.values() for artifact in artifacts]


@dataclass
class Script:
    path: Path
    entries: dict[str | None, Pipeline | Artifact]
    executor: Executor
    scope: options.Scope
    stdout: TextIO  # with --json, the user's own prints go to standard error instead
    seed: int  # of the tiles' random numbers

    def jobs(self, until: str | None, check: bool) -> list[Job]:
        jobs = []
        cluster = cluster_address(self.executor.scheduler)
        for name, entry in self.entries.items():
            pipeline = entry if isinstance(entry, Pipeline) else None
            if isinstance(entry, Pipeline):
                last = STAGES[-1] if check else STAGES[-2]
                stages = entry._stages(until if until in STAGES else last, self.seed, cluster)
                if "load" in stages and "summary" not in stages:  # a run has its figures, wherever it stops
                    stages["summary"] = [summary(stages["load"][0])]
            else:
                stages = {"value": [entry]}
            if until and until not in stages:
                own = _stages_under(entry)
                stages = {until: list(own[until])} if until in own else {}
            jobs.append(Job(name, pipeline, stages))
        if not any(job.stages for job in jobs):
            known = [name for entry in self.entries.values() for name in _stages_under(entry)]
            if any(job.pipeline for job in jobs):
                known += STAGES
            raise ScriptError(f'{self.path} has no stage "{until}"; it has {", ".join(dict.fromkeys(known))}')
        return jobs

    def check_settings(self, stages_have_run: bool) -> None:
        """A setting that nothing reads is most likely misspelt. A user's stage may read one when it runs."""
        read = {*self.scope.read, *self.executor.options_read}
        unread = [name for name in self.scope.settings if name not in read]
        if unread and (stages_have_run or not any(map(_has_user_stage, self.entries.values()))):
            known = ", ".join(sorted(read)) or "none"
            raise ScriptError(f'{self.path} has no option "{unread[0]}"; its options are: {known}')


def _has_user_stage(entry: Pipeline | Artifact) -> bool:
    return any(not artifact._stage._is_ours for found in _stages_under(entry).values() for artifact in found)


def _stages_under(entry: Pipeline | Artifact) -> dict[str, list[StageResult]]:
    """By name, the stages that an artifact needs, or that a pipeline's inputs and parameters do."""
    found: dict[str, list[StageResult]] = {}
    pending = [*entry._parameters.values(), *(entry._inputs or {}).values()] if isinstance(entry, Pipeline) else [entry]
    seen = set()
    while pending:
        if isinstance(artifact := pending.pop(), StageResult) and artifact not in seen:
            seen.add(artifact)
            pending += artifact._inputs
            found.setdefault(artifact._stage.__name__, []).append(artifact)
    return found


@contextlib.contextmanager
def open_script(request: RunRequest) -> Iterator[Script]:
    path = request.file
    scope = options.Scope(dict(map(_setting, request.settings)))
    make = _pipeline_maker(request)
    stdout = sys.stdout
    executor = Executor(request.cache, request.team_cache, request.scheduler, scope.settings, request.verify_hits)
    users_stdout = sys.stderr if request.as_json else stdout
    with options.entering(scope), using(executor), contextlib.redirect_stdout(users_stdout):
        yield Script(path, _entries(path, make()), executor, scope, stdout, request.seed or 0)


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ScriptError(f'--set takes NAME=VALUE, not "{text}"')
    return name.strip(), value


def _pipeline_maker(request: RunRequest) -> Callable[[], object]:
    """A Python file is compiled now, so that a wrong one is refused before a cache is made."""
    if not request.is_model:
        return functools.partial(_execute, request.file, _compile(request.file))
    from ipuflow.cli.run.models import model_pipeline

    return functools.partial(model_pipeline, request)


def _compile(path: Path) -> types.CodeType:
    try:
        if not path.is_file():
            problem = "this is a folder" if path.is_dir() else "there is no such file"
            raise ScriptError(f"{path}: {problem}; give the path of a Python file that defines `pipeline`")
        expect(path, FileKind.PYTHON)
        if path.stat().st_size > MAX_BYTES:
            raise ScriptError(
                f"{path}: this is not a Python file of at most {MAX_BYTES >> 20} MiB; write one that defines `pipeline`"
            )
        with tokenize.open(path) as stream:
            source = stream.read()
    except OSError as error:
        raise ScriptError(f"{path}: {error.strerror}") from None
    except (SyntaxError, UnicodeError, LookupError):
        raise ScriptError(f"{path}: Python cannot read this file's encoding; save it as UTF-8") from None
    try:
        return compile(source, str(path.absolute()), "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line = getattr(error, "lineno", None) or 1
        message = getattr(error, "msg", error)
        raise ScriptError(f"{path}:{line}: this is not valid Python: {message}") from None


class _FreshLoader(machinery.SourceFileLoader):
    """Python trusts a .pyc file while its source has the same size and second, which an edit can keep."""

    def get_code(self, fullname: str) -> types.CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def _finder_for_user(folder: str) -> machinery.FileFinder:
    if not Path(folder or ".").is_dir() or not origins.is_users_folder(folder):
        raise ImportError
    return machinery.FileFinder(
        folder, (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES), (_FreshLoader, machinery.SOURCE_SUFFIXES)
    )


def _execute(path: Path, code: types.CodeType) -> object:
    """Returns the file's `pipeline`."""
    module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
    module.__file__ = code.co_filename
    sys.path.insert(0, str(path.resolve().parent))
    sys.path_hooks.insert(0, _finder_for_user)
    sys.path_importer_cache.clear()
    sys.argv = [str(path)]
    try:
        exec(code, vars(module))
    except (Exception, SystemExit) as error:
        own = [
            (frame, number)
            for frame, number in traceback.walk_tb(error.__traceback__)
            if not is_ours(frame) and origins.owner_of(frame.f_globals.get("__name__")) == "user"
        ]
        line = location(*own[-1])
        if isinstance(error, Error):
            raise error if _starts_with_a_line(str(error)) else ScriptError(f"{line}: {error}") from None
        raise ScriptError(f"{line}: {type(error).__name__}: {error}") from None
    if not hasattr(module, "pipeline"):
        raise ScriptError(f"{path} does not define `pipeline`; add: pipeline = ipu.Pipeline(g, inputs=...)")
    return module.pipeline


def _starts_with_a_line(message: str) -> bool:
    return message.partition(": ")[0].rpartition(":")[2].isdigit()


def _entries(path: Path, value: object) -> dict[str | None, Any]:
    entries: dict[str | None, Any] = (
        {str(name): entry for name, entry in value.items()} if isinstance(value, dict) else {None: value}
    )
    if isinstance(value, dict) and not 0 < len(entries) == len(value):
        raise ScriptError(f"{path}: the dict `pipeline` must have at least one entry, and keys that print differently")
    for name, entry in entries.items():
        if not isinstance(entry, Pipeline | Artifact):
            what = "`pipeline`" if name is None else f"pipeline[{name!r}]"
            raise ScriptError(
                f"{path}: {what} is a {type(entry).__name__}; make it an ipu.Pipeline, an artifact, or a dict of them"
            )
    return entries
