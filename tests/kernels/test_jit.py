"""Where compiled kernels are kept."""

import functools
import importlib
import os
import sys

import numba.core.caching
import pytest

from domino_pipe.kernels.cpu import disk_cache, simd
from tests.helpers import run

IMPORT_JIT = "from domino_pipe.kernels.cpu.jit import helper, kernel"


def test_compiled_code_is_cached_even_with_nowhere_to_write(tmp_path):
    (tmp_path / "file").touch()
    locator = next(name for name in dir(numba.core.caching) if name.endswith("InTreeCacheLocator"))
    nowhere = f"import numba.core.caching as c; c.{locator}.from_function = lambda *_: None; "
    code = nowhere + (
        "from domino_pipe.kernels.cpu import draws; draws.permutation(9, 0, 3, "
        "0); print(len(draws._permute.stats.cache_hits))"
    )
    variables = {
        "HOME": tmp_path / "file",
        "XDG_CACHE_HOME": tmp_path / "file",
        "TMPDIR": tmp_path,
        "NUMBA_CACHE_DIR": "",
    }
    assert [run(sys.executable, "-c", code, **variables).split()[-1] for _ in range(2)] == ["0", "1"]


def write_kernels(folder, step=1, offset=10):
    (folder / "settings.py").write_text(f"OFFSET = {offset}")
    (folder / "inner.py").write_text(f"{IMPORT_JIT}\n@helper\ndef stepped(x): return x + {step}")
    (folder / "middle.py").write_text(
        f"{IMPORT_JIT}\nfrom inner import stepped\n@helper\ndef passed(x): return stepped(x)"
    )
    (folder / "outer.py").write_text(
        f"{IMPORT_JIT}\nfrom middle import passed\nfrom settings import OFFSET\n"
        "@kernel\ndef total(x): return passed(x) + OFFSET"
    )


@pytest.fixture
def fresh_kernel(tmp_path, monkeypatch):
    """Imports the kernel of `write_kernels` as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(
        disk_cache, "_announce_compilation", functools.cache(disk_cache._announce_compilation.__wrapped__)
    )

    def forget():
        disk_cache.sources_key.cache_clear()
        for name in ("settings", "inner", "middle", "outer"):
            sys.modules.pop(name, None)

    def imported():
        forget()
        importlib.invalidate_caches()
        return importlib.import_module("outer").total

    write_kernels(tmp_path)
    yield imported
    forget()


def test_an_edit_to_a_helper_or_a_constant_recompiles_and_nothing_else_does(fresh_kernel, tmp_path, capsys):
    for edit, expected, hits in (({}, 11, 0), ({}, 11, 1), ({"step": 2}, 12, 0), ({"step": 2, "offset": 20}, 22, 0)):
        write_kernels(tmp_path, **edit)
        total = fresh_kernel()
        assert (total(0), len(total.stats.cache_hits)) == (expected, hits)
        assert len(list(tmp_path.rglob("*.nbc"))) == 1
    assert capsys.readouterr().err.count("Compiling kernels") == 1


def test_a_warm_start_is_silent(fresh_kernel, capsys):
    fresh_kernel()(0)
    disk_cache._announce_compilation.cache_clear()
    capsys.readouterr()
    assert fresh_kernel()(0) == 11 and capsys.readouterr().err == ""


def test_an_edit_to_simd_reaches_its_users_alone(monkeypatch, tmp_path):
    names = ("search.distance", "search.neighbors", "triples", "raster")
    modules = [f"domino_pipe.kernels.cpu.{name}" for name in names]
    for name in modules:
        importlib.import_module(name)

    def keys():
        disk_cache.sources_key.cache_clear()
        return [disk_cache.sources_key(name) for name in modules]

    before = keys()
    (tmp_path / "simd.py").write_text("edited")
    with monkeypatch.context() as edited:
        edited.setattr(simd, "__file__", str(tmp_path / "simd.py"))
        after = keys()
    assert [old != new for old, new in zip(before, after, strict=True)] == [True, True, True, False]
    assert keys() == before


def test_another_cpu_gets_code_of_its_own_beside_ours(fresh_kernel, tmp_path, monkeypatch):
    total = fresh_kernel()
    total(0)
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(type(total.targetctx.codegen()), "magic_tuple", lambda _: ("x86_64", "another", "+sse2"))
        total = fresh_kernel()
        assert total(0) == 11 and not total.stats.cache_hits
    assert len(list(tmp_path.rglob("*.nbc"))) == 2


def test_two_first_runs_at_once_keep_each_signatures_own_code(fresh_kernel, monkeypatch):
    """Both runs have chosen their files before either writes."""
    writes, write = [], numba.core.caching.IndexDataCacheFile._save_data
    with monkeypatch.context() as slow:
        slow.setattr(numba.core.caching.IndexDataCacheFile, "_save_data", lambda *given: writes.append(given))
        slow.setattr(numba.core.caching.IndexDataCacheFile, "_save_index", lambda *_: None)
        assert (fresh_kernel()(1), fresh_kernel()(0.5)) == (12, 11.5)
    for given in writes:
        write(*given)
    total = fresh_kernel()
    assert (total(1), total(0.5), len(total.stats.cache_hits)) == (12, 11.5, 2)


def test_a_torn_file_is_compiled_again(fresh_kernel, tmp_path):
    fresh_kernel()(0)
    (path,) = tmp_path.rglob("*.nbc")
    for size in (0, 500):
        os.truncate(path, size)
        assert fresh_kernel()(0) == 11 and path.stat().st_size > 500
