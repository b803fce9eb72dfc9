"""Writing a set of files into a folder that may hold the user's own."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from trialbridge.core.errors import InputError, checked_path, listing

LEDGER = ".trialbridge-files"
LOCK = ".trialbridge-lock"
STAGING = ".trialbridge-staging"
# In STAGING, the names of the files to move in. While it exists, the moves count as unfinished.
JOURNAL = "journal.json"
# Its input ends only when the process that started it dies.
_WATCHER = """
import sys
sys.stdin.read()
sys.path[:] = sys.argv[2:]
from trialbridge.core.folders import recover
recover(sys.argv[1])
"""


Content = str | bytes | Callable[[], str]
"""A function is called only as its file is written, so that large ones are never all in memory."""


def write_files(
    folder: str | os.PathLike[str], files: Mapping[str, Content], *, owner: str | None
) -> list[Path]:
    """Write all of `files` or none, and remove those that `owner` wrote before but not now.

    A ledger in the folder says which files are whose; no other's is ever changed. Files without an
    `owner` become the user's. Writers to one folder take turns.
    """
    folder = checked_path(folder)
    contents = dict(files)
    with _alone_in(folder):
        ledger = _read_ledger(folder)
        earlier = set() if owner is None else set(ledger.pop(owner, ()))
        if theirs := [
            name
            for name, content in contents.items()
            if (folder / name).is_dir()
            or (
                name not in earlier
                and (folder / name).exists()
                and (folder / name).read_bytes() != _encoded(content)
            )
        ]:
            raise InputError(
                f"'{folder}' already holds {listing(theirs)}, which would be overwritten. Move "
                "that away, or choose another folder."
            )
        stale = earlier - contents.keys() - {n for names in ledger.values() for n in names}
        if owner is not None:
            contents[LEDGER] = json.dumps(ledger | {owner: sorted(contents)}).encode()
        with _watched(folder):
            try:
                _swap(folder, contents, [name for name in stale if (folder / name).is_file()])
            finally:
                _undo(folder)
        _remove_emptied(folder, stale)
    return [folder / name for name in files]


def _encoded(content: Content) -> bytes:
    made = content() if callable(content) else content
    return made.encode() if isinstance(made, str) else made


def recover(folder: str | os.PathLike[str]) -> None:
    """Wait for any writer, and put back the earlier files if one was killed."""
    if Path(folder, STAGING).exists():
        with _alone_in(Path(folder)):
            pass


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / LOCK):
            try:
                _undo(folder)
                yield
            finally:
                # A waiter that locks the removed file tries again. Windows removes it on release.
                with suppress(OSError):
                    (folder / LOCK).unlink()
    except OSError as error:
        hint = " If another program has it open, close it there."
        raise InputError(
            f"Cannot write '{error.filename or folder}': {error.strerror}."
            + (hint if isinstance(error, PermissionError) else "")
        ) from None


@contextmanager
def _watched(folder: Path) -> Iterator[None]:
    """No system renames several files at once, so a second process stands by in case of a kill."""
    paths = [folder.absolute(), Path(__file__).parents[2], *sys.path]
    try:
        watcher = subprocess.Popen(
            [sys.executable or "", "-I", "-S", "-c", _WATCHER, *map(str, paths)],
            stdin=subprocess.PIPE,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    except OSError:  # Then the folder's next use recovers it, as after a shutdown.
        watcher = None
    try:
        yield
    finally:
        if watcher:
            watcher.kill()
            watcher.communicate()


def _swap(folder: Path, contents: Mapping[str, Content], stale: list[str]) -> None:
    """Every old file leaves before a new one comes, so the two are never seen together."""
    old, new = folder / STAGING / "old", folder / STAGING / "new"
    for name, content in contents.items():
        (new / name).parent.mkdir(parents=True, exist_ok=True)
        (new / name).write_bytes(_encoded(content))
    (folder / STAGING / JOURNAL).write_text(json.dumps(list(contents)))
    # The first file, such as the report, is there only when all the others are.
    for name in [*contents, *stale]:
        if (folder / name).exists():
            _move(folder / name, old / name)
    for name in reversed(list(contents)):
        _move(new / name, folder / name)
    (folder / STAGING / JOURNAL).unlink()


def _undo(folder: Path) -> None:
    """Reverse any unfinished moves, and clear the staging folder. It can be repeated."""
    staging = folder / STAGING
    try:
        names = _inside(folder, json.loads((staging / JOURNAL).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):  # The moves had ended, or not yet begun.
        pass
    else:
        for name in names:
            if not (staging / "new" / name).exists() and (folder / name).is_file():
                _move(folder / name, staging / "new" / name)
        for path in [path for path in (staging / "old").rglob("*") if path.is_file()]:
            _move(path, folder / path.relative_to(staging / "old"))
        (staging / JOURNAL).unlink()
        _remove_emptied(folder, names)
    shutil.rmtree(staging, ignore_errors=True)


def _move(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    os.replace(source, destination)


def _remove_emptied(folder: Path, names: Iterable[str]) -> None:
    for parent in {(folder / name).parent for name in names} - {folder}:
        with suppress(OSError):
            parent.rmdir()


def _read_ledger(folder: Path) -> dict[str, list[str]]:
    if not (folder / LEDGER).is_file():
        return {}
    try:
        ledger = json.loads((folder / LEDGER).read_bytes())
        return {owner: _inside(folder, names) for owner, names in ledger.items()}
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise InputError(f"'{folder / LEDGER}' is damaged. Choose another folder.") from None


def _inside(folder: Path, names: Iterable[str]) -> list[str]:
    """Names that point outside the folder are ignored, since they would be moved or deleted."""
    return [name for name in names if (folder / name).resolve().is_relative_to(folder.resolve())]
