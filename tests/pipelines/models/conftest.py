import importlib
import sys

import pytest
from helpers import ROOT


@pytest.fixture
def models(monkeypatch):
    """Import a module of pipelines/models, as a pipeline file does."""
    monkeypatch.syspath_prepend(ROOT / "pipelines")
    yield lambda name: importlib.import_module(f"models.{name}")
    for name in [name for name in sys.modules if name.partition(".")[0] == "models"]:
        del sys.modules[name]
