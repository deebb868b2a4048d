"""Where compiled kernels are kept."""

import sys

import numba.core.caching

from tests.helpers import run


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
    assert [run(sys.executable, "-c", code, **variables).strip() for _ in range(2)] == ["0", "1"]
