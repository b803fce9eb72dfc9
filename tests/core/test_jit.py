import os
import subprocess
import sys

import numba.core.caching

from trialbridge.core.jit import jit

MODULE = """
from trialbridge.core.jit import jit

@jit()
def double(x):
    return 2 * x
"""


def test_a_first_run_says_that_it_compiles_and_a_second_does_not(tmp_path):
    """A file where `__pycache__` should be makes the install read-only, even for root."""
    (tmp_path / "trialbridge_probe.py").write_text(MODULE)
    (tmp_path / "__pycache__").touch()
    command = [sys.executable, "-c", "import trialbridge_probe as p; assert p.double(2) == 4"]

    def said(home):
        env = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
        env |= {"XDG_CACHE_HOME": str(home), "HOME": str(home)}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, check=True)
        return done.stderr

    assert b"Compiling" in said(tmp_path / "home")
    assert said(tmp_path / "home") == b""
    if sys.platform != "win32":
        assert b"Compiling" in said(tmp_path / "__pycache__" / "unwritable")


def fresh():
    """A new dispatcher, as a new process would have, with the same files for its cache."""

    @jit()
    def triple(x):
        return 3 * x

    assert triple(2) == 6
    return "cached" if triple.stats.cache_hits else "compiled"


def test_a_damaged_cache_is_compiled_again_and_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert (fresh(), fresh()) == ("compiled", "cached")

    def altered(data):
        at = len(data) // 3
        return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]

    for pattern, damage in [
        ("*.nbi", lambda data: b""),
        ("*.nbi", lambda data: data[:40]),
        ("*.nbc", lambda data: bytes(len(data))),
        ("*.nbc", altered),
    ]:
        (path,) = tmp_path.rglob(pattern)
        path.write_bytes(damage(path.read_bytes()))
        assert (fresh(), fresh()) == ("compiled", "cached")


def test_a_full_disk_only_loses_the_cache(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.core.caching.IndexDataCacheFile, "save", full)
    assert (fresh(), fresh()) == ("compiled", "compiled")
