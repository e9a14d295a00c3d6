"""An upgrade of a library changes the keys that depend on it, in this process and on a worker."""

import shutil
import sys

import pytest

import ipuflow as ipu
from ipuflow.cache.executor import Executor
from ipuflow.cache.keys import origins, versions


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a release of a made-up distribution, and forgets what this process knows of versions."""
    site = tmp_path / "site-packages"
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(origins, "_INSTALLED", [*origins._INSTALLED, site])
    monkeypatch.setattr(versions.sources, "STARTED", float("inf"))

    def forget():
        for function in (versions.version_of, versions._installation, versions._providers):
            function.cache_clear()

    def install(name, version, file, requires=(), has_record=True, content_hash=""):
        for old in site.glob(f"{name}-*"):
            shutil.rmtree(old)
        info = site / f"{name}-{version}.dist-info"
        info.mkdir()
        lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {line}" for line in requires)]
        (info / "METADATA").write_text("\n".join(lines))
        if has_record:
            (info / "RECORD").write_text(f"{file},{content_hash},\n")
        (site / file).parent.mkdir(parents=True, exist_ok=True)
        (site / file).write_text(f"VERSION = {version}\n")
        versions.metadata.MetadataPathFinder().invalidate_caches()
        sys.path_importer_cache.pop(str(site), None)
        forget()

    yield install
    sys.modules.pop("madeup", None)
    forget()


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.parametrize("file", ["madeup.py", "madeup/__init__.py", "madeup/namespace/__init__.py"])
def test_a_library_is_known_by_the_distribution_that_installs_it(install, file, has_record):
    seen = []
    for version in (1, 2):
        install("other_name", version, file, has_record=has_record)
        seen.append(versions.version_of("madeup"))
    assert seen[0] != seen[1]


def test_another_build_of_one_version_counts(install):
    seen = []
    for content_hash in ("sha256=a", "sha256=b", "sha256=a"):
        install("madeup", 1, "madeup.py", content_hash=content_hash)
        seen.append(versions.version_of("madeup"))
    assert seen[0] == seen[2] != seen[1]


def test_our_stages_depend_on_the_libraries_that_make_their_results(monkeypatch):
    installation = versions._installation
    changed = []
    for library in ("numpy", "capnp", "dask", "fsspec"):
        with monkeypatch.context() as patch:
            patch.setattr(versions, "_installation", lambda top, new=library: [top == new, installation(top)])
            upgraded = versions.version_of.__wrapped__("ipuflow.stages.build.package")
            patch.setattr(versions, "_installation", lambda top: [False, installation(top)])
            if versions.version_of.__wrapped__("ipuflow.stages.build.package") != upgraded:
                changed.append(library)
    assert changed == ["numpy", "capnp"]


def test_dependencies_count_and_strangers_do_not(install):
    install("madeup", 1, "madeup.py", ["middle>=1", "optional; extra == 'fast'", "tester; extra == 'test'"])
    install("middle", 1, "middle.py", ["bottom"])
    changed = []
    for name in ("bottom", "optional", "tester", "stranger"):
        before = versions.version_of("madeup")
        install(name, 1, f"{name}.py")
        if versions.version_of("madeup") != before:
            changed.append(name)
    assert changed == ["bottom", "optional"]


@ipu.stage
def version():
    import madeup

    return madeup.VERSION


def test_a_result_is_kept_under_the_versions_of_the_process_that_made_it(install, tmp_path):
    install("madeup", 1, "madeup.py")
    artifact = version()
    task = Executor(tmp_path / "cache").survey([artifact])[artifact].task
    install("madeup", 22, "madeup.py")
    task.home = "another process"
    assert task().result.value(writable=False) == 22

    install("madeup", 1, "madeup.py")
    del sys.modules["madeup"]
    assert version().compute(tmp_path / "cache") == 1
