"""Running `ipuflow` commands as forks of a process that has done its imports, which are half of a small run's time.

Each command still has a process, a folder and an environment of its own, and starts with nothing built or remembered.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

SECONDS = 300  # after which a command is killed
LIBRARIES = ("dask.local", "dask.threaded", "llvmlite.binding", "onnxscript", "pandas", "scipy.special", "zarr")
# ONNX Runtime starts a thread as it is imported, for which a child would wait at its exit. PyTorch is optional.
LEFT_OUT = ("ipuflow.__main__", "ipuflow.importers", "ipuflow.llm")


def run_forked(arguments, folder, environment):
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [os.path.join(scratch, name) for name in ("stdout", "stderr")]
        server = _server()
        try:
            print(json.dumps([arguments, str(folder), environment, outputs]), file=server.stdin, flush=True)
            status = int(server.stdout.readline())
        except BaseException:  # its answer would be taken for that of the next command
            _server.cache_clear()
            raise
        return subprocess.CompletedProcess(arguments, status, *(Path(path).read_text() for path in outputs))


@functools.cache
def _server():
    server = subprocess.Popen(
        [sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    atexit.register(server.communicate)
    return server


def _import_all(package):
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if module.name not in LEFT_OUT:
            imported = importlib.import_module(module.name)
            if module.ispkg:
                _import_all(imported)


def _wait_to_be_forked():
    """It returns only in a child, with that child's command."""
    while line := sys.stdin.readline():
        child = os.fork()
        if not child:
            return json.loads(line)
        _, status = os.waitpid(child, 0)
        os.write(1, b"%d\n" % os.waitstatus_to_exitcode(status))
    sys.exit()


def _become(arguments, folder, environment, outputs):
    import dask.config

    from ipuflow.cli import main

    signal.alarm(SECONDS)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    dask.config.refresh()
    sys.path.insert(0, folder)
    sys.argv = ["ipuflow", *arguments]
    main()


if __name__ == "__main__":
    gc.disable()
    for name in LIBRARIES:
        importlib.import_module(name)
    _import_all(importlib.import_module("ipuflow"))
    assert "onnxruntime" not in sys.modules
    gc.freeze()
    gc.enable()
    _become(*_wait_to_be_forked())
