"""Build the playground into playground/dist. It needs Node.js 20, npm and pip."""

from __future__ import annotations

import gzip
import json
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from hashlib import sha256
from io import BytesIO
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import tomllib

HERE = Path(__file__).resolve().parent
ROOT, SITE, PYODIDE = HERE.parent, HERE / "dist", HERE / "node_modules" / "pyodide"
_UNUSED_FOLDERS = {"tests", "include", "f2py"}
_UNUSED_SUFFIXES = {".pyi", ".pxd", ".a"}

Files = Iterable[tuple[str, bytes]]


def npm(*arguments: str) -> None:
    subprocess.run([shutil.which("npm") or "npm", *arguments], cwd=HERE, check=True)


def download_wheels(folder: Path, *requirements: str) -> None:
    """Fetch wheels that Pyodide can load, from the index that pip is set up to use."""
    target = json.loads((PYODIDE / "pyodide-lock.json").read_bytes())["info"]
    platform = f"pyemscripten_{target['abi_version']}_{target['arch']}"
    options = ["--only-binary=:all:", "--platform", platform, "--python-version", target["python"]]
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", str(folder)]
    subprocess.run([*pip, *options, *requirements], check=True)


def wheel_files(wheels: Iterable[Path]) -> Files:
    for wheel in sorted(wheels):
        with ZipFile(wheel) as archive:
            for entry in archive.infolist():
                path = PurePosixPath(entry.filename)
                is_unused = path.suffix in _UNUSED_SUFFIXES or _UNUSED_FOLDERS & set(path.parts)
                if not (entry.is_dir() or is_unused):
                    yield entry.filename, archive.read(entry)


def source_files(*packages: Path) -> Files:
    for package in packages:
        for path in sorted(package.rglob("*.py")):
            yield path.relative_to(package.parent).as_posix(), path.read_bytes()


def zipped(files: Files) -> bytes:
    """Without dates, so that the same files keep their name and stay in browsers' caches."""
    data = BytesIO()
    with ZipFile(data, "w") as archive:
        for name, content in files:
            archive.writestr(ZipInfo(name), content, ZIP_DEFLATED, 9)
    return data.getvalue()


def publish(name: str, data: bytes) -> dict[str, Any]:
    """Write a file under a name that changes with its content."""
    path = SITE / f"{sha256(data).hexdigest()[:10]}-{name}"
    path.write_bytes(data)
    return {"url": path.name, "bytes": len(data)}


def python_files() -> dict[str, Any]:
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        download_wheels(folder, "--no-deps", "--requirement", str(HERE / "requirements.txt"))
        solver = set(folder.glob("z3_solver-*"))  # Only a proof fetches it.
        contents = {
            # Not `.gz`, which some hosts would have the browser unpack.
            "interpreter.bin": gzip.compress((PYODIDE / "pyodide.asm.wasm").read_bytes(), mtime=0),
            "stdlib.zip": (PYODIDE / "python_stdlib.zip").read_bytes(),
            "libraries.zip": zipped(wheel_files(set(folder.iterdir()) - solver)),
            "rx.zip": zipped(source_files(ROOT / "rx", HERE / "rx_playground")),
            "solver.zip": zipped(wheel_files(solver)),
        }
    return {Path(name).stem: publish(name, data) for name, data in contents.items()}


def examples() -> Iterator[dict[str, Any]]:
    """Each has the file name of its tutorial, and takes that one's title."""
    paths = (HERE / "examples").glob("*.toml")
    for path in sorted(paths, key=lambda path: int(path.stem.partition("_")[0])):
        notebook = json.loads((ROOT / "tutorials" / f"{path.stem}.ipynb").read_bytes())
        title = notebook["cells"][0]["source"][0].strip("# \n")
        yield {"id": path.stem, "title": title, "work": tomllib.loads(path.read_text("utf-8"))}


def licences() -> Iterator[str]:
    """Those of the npm packages in the site. The wheels' are inside their archives."""
    yield f"rx\n\n{(ROOT / 'LICENSE').read_text('utf-8')}"
    packages = json.loads((HERE / "package-lock.json").read_bytes())["packages"]
    for folder, package in packages.items():
        if folder and not package.get("dev"):
            texts = (path.read_text("utf-8") for path in sorted((HERE / folder).glob("LICENSE*")))
            name = folder.rpartition("node_modules/")[2]
            yield "\n\n".join([f"{name} {package['version']} ({package['license']})", *texts])


def build() -> None:
    npm("ci", "--ignore-scripts", "--silent")
    if SITE.exists():
        shutil.rmtree(SITE)
    npm("run", "--silent", "bundle")
    (worker,), (script,), (style,) = map(SITE.glob, ("worker-*.js", "main-*.js", "main-*.css"))
    manifest = {"worker": worker.name, "files": python_files(), "examples": list(examples())}
    page = (HERE / "src" / "index.html").read_text("utf-8")
    page = page.replace("{script}", script.name).replace("{style}", style.name)
    page = page.replace('"{manifest}"', json.dumps(manifest).replace("<", r"\u003c"))
    (SITE / "index.html").write_text(page, "utf-8")
    (SITE / "licences.txt").write_text(f"\n\n{'-' * 80}\n".join(licences()), "utf-8")
    print(f"built {SITE}")


if __name__ == "__main__":
    build()
