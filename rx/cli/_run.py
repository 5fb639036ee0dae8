"""`rx run`"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from io import BytesIO
from typing import Any

import rx
from rx._lazy import np
from rx.cli._files import FINE, UsageError, add_output_option, write_bytes
from rx.cli._formats import as_module, read_program
from rx.cli._progress import progress
from rx.cli._sizes import add_dim_option
from rx.ir._errors import suggest

_MOST_SHOWN = 100


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument(
        "inputs",
        metavar="INPUT",
        nargs="*",
        help="a .npy file for the next parameter, NAME=FILE.npy, or a .npz file with arrays "
        "named after parameters; parameters without one get random values",
    )
    add_dim_option(parser)
    parser.add_argument("--entry", metavar="NAME", help="the function to run (default: main)")
    parser.add_argument("--seed", type=int, default=0, help="for the random inputs (default: 0)")
    add_output_option(parser, "the result, as .npy or .npz,")


def execute(arguments: Namespace) -> int:
    """Run a function on NumPy, with inputs from files or random ones."""
    from rx.cli._inputs import arguments_for

    if arguments.output and not arguments.output.endswith((".npy", ".npz")):
        raise UsageError(f"the output {arguments.output} must end in .npy or .npz")
    module = as_module(read_program(arguments.file))
    entry = _entry(module, arguments.entry)
    values = arguments_for(module[entry], arguments.inputs, arguments.dim, arguments.seed)
    with progress(f"running {entry}"):
        results = dict(_flattened("result", rx.run(module, *values, entry=entry)))
    if arguments.output:
        _save(arguments.output, results)
        return FINE
    for name, value in results.items():
        if isinstance(value, np.ndarray):
            print(f"{name}: {value.dtype} {value.shape}")
            print(np.array2string(value, threshold=_MOST_SHOWN))
        else:
            print(f"{name}: {value}")
    return FINE


def _entry(module: rx.IRModule, wanted: str | None) -> str:
    names = [name for name, func in module.by_name.items() if isinstance(func, rx.Function)]
    name = wanted or (names[0] if len(names) == 1 else "main")
    if name not in names:
        known = f"choose one of {', '.join(names)} with --entry" if names else ""
        raise UsageError(
            f"no graph-level function is named {name!r}", suggest(name, names) or known
        )
    return name


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, tuple) and not all(isinstance(item, int) for item in value):
        for index, item in enumerate(value):
            yield from _flattened(f"{name}_{index}", item)
    else:
        yield name, value


def _save(path: str, results: dict[str, Any]) -> None:
    arrays: dict[str, Any] = {name: np.asarray(value) for name, value in results.items()}
    for name, array in arrays.items():
        if array.dtype.hasobject:
            raise UsageError(f"{name} is a {type(results[name]).__name__}, which cannot be saved")
    data = BytesIO()
    if path.endswith(".npz"):
        np.savez(data, **arrays)
    elif len(arrays) == 1:
        np.save(data, *arrays.values())
    else:
        raise UsageError(f"{len(arrays)} results do not fit in {path}", "write a .npz file")
    write_bytes(path, data.getvalue())
