"""`tvm.contrib.clang` and `tvm.target.codegen`: C++ as LLVM text, for "pragma_import_llvm"."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from rx.backend import llvm_version
from rx.ir import ArgumentError, RunError
from rx.tir import llvm_lookup_intrinsic_id

__all__ = [
    "create_llvm",
    "find_clang",
    "llvm_get_intrinsic_name",
    "llvm_lookup_intrinsic_id",
    "llvm_version_major",
]


def llvm_version_major() -> int:
    """That of the LLVM which compiles kernels."""
    return llvm_version()[0]


def llvm_get_intrinsic_name(intrin_id: str) -> str:
    """The reverse of `llvm_lookup_intrinsic_id`."""
    return llvm_lookup_intrinsic_id(intrin_id)


def find_clang(required: bool = True) -> list[str]:
    """The compilers on the path. One of the version of rx's LLVM comes first."""
    found = list(filter(None, map(shutil.which, (f"clang-{llvm_version_major()}", "clang"))))
    if required and not found:
        raise RunError("there is no `clang` on the path", "install it, or pass `cc`")
    return found


def create_llvm(
    inputs: str | Sequence[str],
    output: str | os.PathLike[str] | None = None,
    options: Sequence[str] | None = None,
    cc: str | None = None,
) -> str:
    """The LLVM text of some inputs: C++ code, or the paths of files in C or C++.

    It is optimised with -O2 unless `options` say otherwise, and also written to `output` if given.
    """
    sources = [inputs] if isinstance(inputs, str) else inputs
    # Clang makes one module of one text.
    parts = (f'#include "{os.path.abspath(s)}"' if os.path.isfile(s) else s for s in sources)
    language = "c" if all(os.path.isfile(s) and s.endswith(".c") for s in sources) else "c++"
    flags = "-S", "-emit-llvm", "-O2", "-x", language, *(options or ())
    done = subprocess.run(
        [cc or find_clang()[0], *flags, "-o", "-", "-"],
        input="\n".join(parts),
        capture_output=True,
        encoding="utf-8",
        check=False,
    )
    if done.returncode:
        raise ArgumentError(f"clang cannot compile the code:\n{done.stderr}")
    if output is not None:
        Path(output).write_text(done.stdout, encoding="utf-8")
    return done.stdout
