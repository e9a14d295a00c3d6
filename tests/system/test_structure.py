"""The source stays easy to find one's way in. The layers themselves are held by `lint-imports`."""

from collections import Counter

import grimp
from helpers import ROOT
from importlinter import cli

MOST_FILES = 18


def test_no_folder_has_too_many_python_files():
    """pipelines/ is exempt: it is a list of examples, which the manual names by their paths."""
    tops = ("ipuflow", "cache", "stages", "tests")
    counts = Counter(str(file.parent.relative_to(ROOT)) for top in tops for file in (ROOT / top).rglob("*.py"))
    assert counts["ipuflow/base"] > 0
    assert {folder: count for folder, count in counts.items() if count > MOST_FILES} == {}


def test_no_import_goes_in_a_circle():
    """At any depth, and counting the imports inside functions and under TYPE_CHECKING."""
    assert cli.lint_imports(str(ROOT / "pyproject.toml"), limit_to_contracts=("circles",), no_cache=True) == 0


def test_no_circle_goes_through_a_package():
    """The contract above is about siblings, so it leaves out a package's own __init__.py."""
    graph = grimp.build_graph("ipuflow", cache_dir=None)
    assert graph.direct_import_exists(importer="ipuflow.cli.commands.files", imported="ipuflow.cli.images")
    packages = [module for module in graph.modules if graph.find_children(module)]
    through_packages = [
        (package, imported)
        for package in packages
        for imported in graph.find_modules_directly_imported_by(package)
        if graph.chain_exists(importer=imported, imported=package)
    ]
    assert through_packages == []


def test_no_import_is_hidden_in_a_string():
    files = [file for top in ("ipuflow", "stages") for file in (ROOT / top).rglob("*.py")]
    assert [file for file in files if "import_module(" in file.read_text() or "__import__(" in file.read_text()] == []
