"""Compiling hot loops, once."""

import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, event, serialize

F = TypeVar("F", bound=Callable[..., Any])
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


class _Notice(event.Listener):  # type: ignore[misc]
    """Explains the pause. Numba sends this event only when its cache cannot serve."""

    said = False

    def on_start(self, compiling: event.Event) -> None:
        ours = compiling.data["dispatcher"].py_func.__module__.startswith("trialbridge")
        if ours and not self.said:
            self.said = True
            print("Compiling for this machine; later runs skip this step.", file=sys.stderr)

    def on_end(self, compiling: event.Event) -> None:
        pass


event.register("numba:compile", _Notice())


class _Checked(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Wrapped by zlib, at level 0, for its checksum: damaged machine code must never run."""

    def reduce(self, compiled: Any) -> bytes:
        return zlib.compress(serialize.dumps(super().reduce(compiled)), 0)

    def rebuild(self, context: Any, payload: bytes) -> Any:
        return super().rebuild(context, pickle.loads(zlib.decompress(payload)))


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """A cache only saves time, so one that cannot be read or written costs a compilation."""

    _impl_class = _Checked

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling damaged bytes can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # A full disk, or a damaged index that could not be replaced.
            super().save_overload(signature, compiled)


def jit(**options: Any) -> Callable[[F], F]:
    """`numba.njit`, cached beside the source or, if that is read-only, in the user's cache.

    Numba checks only a function's own file for changes, so compiled functions that call each
    other belong in one file.
    """

    def compiled(function: F) -> F:
        dispatcher: Any = numba.njit(nogil=True, **(_OPTIONS | options))(function)
        with suppress(RuntimeError):  # No folder is writable, as in some enclaves.
            dispatcher._cache = _Cache(function)  # What cache=True does, with our class.
        return cast(F, dispatcher)

    return compiled


def helper(function: F) -> F:
    """For a function that only compiled ones call: it needs no way in from Python, and no cache."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def summing(function: F) -> F:
    """A `helper` whose sums may be reordered, and so vectorised. Giving its caller that freedom
    instead would compile numba's random distributions a second time.

    Keep it to one short loop, and call it only from `jit` or `inlined` functions. A longer helper
    has two compiled copies, whose sums would differ between a first run and later ones.
    """
    options = _OPTIONS | {"fastmath": {"reassoc", "contract"}}
    return cast(F, numba.njit(no_cpython_wrapper=True, **options)(function))


def inlined(function: F) -> F:
    """For a long function that is called in one place, which `helper` would optimise twice."""
    return cast(F, numba.njit(inline="always")(function))
