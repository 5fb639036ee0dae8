"""What the benchmarks share: their models, and finding their peers.

Importing it puts this checkout on the path. TVM's Python imports it too, so it needs only NumPy.
"""

import json
import subprocess
import sys
import tempfile
from argparse import ArgumentTypeError
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from shutil import which

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests"), str(ROOT / "examples")]

from support.drawing import draw  # noqa: E402


def require(*packages):
    if missing := [name for name in packages if not find_spec(name)]:
        sys.exit(f"This benchmark needs its peers: pip install {' '.join(missing)}")


def python_with_tvm(path):
    """An argument's type."""
    check = "from importlib.util import find_spec; exit(not find_spec('tvm'))"
    if not which(path) or subprocess.run([path, "-c", check]).returncode:
        raise ArgumentTypeError(f"{path} is not a Python that has TVM 0.25")
    return path


def add_corpus_option(parser):
    parser.add_argument(
        "--corpus", type=Path, help="your own models, as NAME.py and NAME.json: see common.py"
    )


@contextmanager
def models(folder, names, dialect="rx"):
    """The scripts of a user's folder, or else the named ones of `tests/support/corpus.py`.

    Beside a script lies its record. "args" has the "shape", "dtype", "low" and "high" of each
    argument, and "outputs" has a "sample" of each, which is its first 64 values.
    """
    if folder:
        records = sorted(folder.glob("*.json")) or sys.exit(f"{folder} holds no NAME.json")
        yield [record.with_suffix(".py") for record in records]
        return
    from support import corpus

    with tempfile.TemporaryDirectory() as folder:
        scripts = [Path(folder, f"{name}.py") for name in names]
        for script in scripts:
            script.write_text(corpus.module(script.stem, is_full=True).script(dialect=dialect))
            args, outputs = corpus.reference(script.stem.partition("_")[0], is_full=True)
            samples = [{"sample": output.ravel()[:64].tolist()} for output in outputs]
            script.with_suffix(".json").write_text(json.dumps({"args": args, "outputs": samples}))
        yield scripts


def _record(script):
    return json.loads(script.with_suffix(".json").read_text())


def arguments(script):
    return [draw(seed, arg) for seed, arg in enumerate(_record(script)["args"])]


def check(script, result):
    outputs = [result] if hasattr(result, "numpy") else result
    for actual, expected in zip(outputs, _record(script)["outputs"], strict=True):
        sample = actual.numpy().ravel()[:64]
        np.testing.assert_allclose(sample, expected["sample"], rtol=1e-3, atol=2e-4)
