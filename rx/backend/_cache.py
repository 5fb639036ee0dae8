"""Machine code on disk, so that a second process does not compile again.

A file is named by all that its code depends on, and starts with a checksum. One that is missing,
damaged or cannot be written only costs the time to compile.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from tempfile import NamedTemporaryFile

from rx.backend import _llvm

_MOST_BYTES = 1 << 28
_SOURCES = "arith", "backend", "ir", "tir"  # The packages that decide what code a kernel gets.


def cache_folder() -> Path | None:
    """`RX_CACHE_DIR`, or `rx` in the user's cache. An empty name turns the cache off."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    named = os.environ.get("RX_CACHE_DIR", os.path.join(home, "rx"))
    return Path(named) if named else None


def cached_code(key: str, compiled: Callable[[], bytes]) -> bytes:
    """An object file, which is only compiled if the cache lacks the key."""
    folder = _own_folder()
    if folder is None:
        return compiled()
    path = folder / f"{sha256((_compiler() + key).encode()).hexdigest()}.o"
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == sha256(path.name.encode() + stored[32:]).digest():
            path.touch()
            return stored[32:]
    code = compiled()
    with suppress(OSError):
        with NamedTemporaryFile(dir=folder, suffix=".o", delete=False) as file:
            file.write(sha256(path.name.encode() + code).digest() + code)
        os.replace(file.name, path)
        _trim(folder)
    return code


def _own_folder() -> Path | None:
    """What is in it will run, so nobody else may be able to write there."""
    if (root := cache_folder()) is None:
        return None
    try:
        (folder := root / "code").mkdir(0o700, parents=True, exist_ok=True)
        found = folder.stat()
    except OSError:
        return None
    is_shared = hasattr(os, "getuid") and (found.st_uid != os.getuid() or found.st_mode & 0o022)
    return None if is_shared else folder


@cache
def _compiler() -> str:
    """rx's own source stands for its version, so that an edit counts too."""
    digest, package = sha256(), Path(__file__).parents[1]
    for path in sorted(path for name in _SOURCES for path in (package / name).rglob("*.py")):
        digest.update(path.read_bytes())
    return repr((digest.hexdigest(), sys.version, _llvm.host()))


@cache
def _trim(folder: Path) -> None:
    """Once in a process, delete what was used least lately, down to the limit."""
    files = sorted(
        ((path.stat(), path) for path in folder.glob("*.o")), key=lambda f: -f[0].st_mtime
    )
    total = 0
    for found, path in files:
        total += found.st_size
        if total > _MOST_BYTES:
            path.unlink()
