"""The commands that look at a program: `check`, `print`, `summary`, `shapes`, `viz` and `run`."""

from __future__ import annotations

import ast
from argparse import Namespace
from typing import Any

import rx
from rx.cli._contents import Contents, as_module, chosen_module, entry_of
from rx.cli._destination import Destination
from rx.cli._files import (
    FINE,
    USAGE,
    WRONG,
    UsageError,
    display_name,
    is_same_file,
    read_text,
    report,
    write_text,
    writing,
)
from rx.cli._formats import ARRAY, ARRAYS, PICTURE, SCRIPT, TEXT, output_format
from rx.cli._options import (
    DIM,
    FILE,
    LAYER,
    MODULE,
    checked_sizes,
    command,
    entry_option,
    flag,
    fold_option,
    option,
    output_option,
    refuse_options,
)
from rx.cli._progress import progress
from rx.ir import Error


@command(option("files", "FILE", nargs="+"), flag("-q --quiet", "report only failures"))
def check(arguments: Namespace) -> int:
    """Parse files, infer every shape and check that they are well formed."""
    code = FINE
    for path in arguments.files:
        try:
            contents = Contents(path)
            if not contents.named:  # Reading checks only a script.
                _check(contents.whole)
        except Error as error:
            report(error)
            code = max(code, USAGE if isinstance(error, UsageError) else WRONG)
        else:
            if not arguments.quiet:
                print(f"{display_name(path)}: ok")
    return code


def _check(program: Any) -> None:
    if isinstance(program, rx.IRModule):
        rx.analysis.well_formed(rx.transform.NormalizeGlobalVar()(program))
    elif isinstance(program, rx.Function):
        rx.analysis.well_formed(program)


@command(
    FILE,
    MODULE,
    flag("--ast", "print the Python syntax tree instead"),
    flag("--abbreviate", "leave out large constants"),
    LAYER,
    fold_option(default="none"),
    output_option("the text"),
)
def normal_form(arguments: Namespace) -> int:
    """Print a script in normal form, with every annotation."""
    layer, fold = arguments.layer, arguments.fold
    is_partial = arguments.ast or arguments.abbreviate or layer or fold
    if is_partial and is_same_file(arguments.file, arguments.output):
        message = f"this text is not the whole program, so it cannot replace {arguments.file}"
        raise UsageError(message, "write another file")
    if arguments.ast:
        reason = "--ast prints the whole file's syntax"
        refuse_options(arguments, "abbreviate module layer fold", reason)
        output_format(arguments.output or "-", [TEXT], TEXT)
        write_text(arguments.output, _syntax_tree(arguments.file))
    else:
        destination = Destination(arguments.output, allowed=(SCRIPT, TEXT))
        programs = destination.take(Contents(arguments.file), arguments.module)
        options = {"layer": layer, "fold": False if fold is None else fold}
        destination.write(programs, abbreviate=arguments.abbreviate, **options)
    return FINE


def _syntax_tree(path: str) -> str:
    import astor

    from rx.script import Source

    tree = ast.Module(Source(read_text(path), display_name(path)).statements, [])
    try:
        return str(astor.dump_tree(tree))
    except RecursionError:
        raise rx.ScriptError(f"{display_name(path)} is nested too deeply to print") from None


@command(FILE, MODULE, entry_option("describe (default: main)"), LAYER, DIM)
def summary(arguments: Namespace) -> int:
    """List a function's inputs, outputs, operators, layers, parameters, FLOPs and peak memory."""
    from rx.arith import variables_in

    module = chosen_module(arguments)
    entry = entry_of(module, arguments.entry)
    sizes = checked_sizes(arguments.dim, {size.name for size in variables_in(module[entry])})
    with progress("counting"):
        found = rx.summary(module, entry, sizes=sizes, layer=arguments.layer)
    print(found)
    return FINE


@command(FILE, MODULE, DIM)
def shapes(arguments: Namespace) -> int:
    """Print the StructInfo of every binding, and the requirements left for run time."""
    from rx.cli._shape_table import ShapeTable, dimensions_in

    programs = Contents(arguments.file).programs(arguments.module)
    modules = {name: as_module(program) for name, program in programs.items()}
    known = {var.name for module in modules.values() for var in dimensions_in(module)}
    sizes = checked_sizes(arguments.dim, known)
    tables = {name: ShapeTable(module, sizes) for name, module in modules.items()}
    heading = "# {}\n" if len(tables) > 1 else ""
    print("\n\n".join(heading.format(name) + "\n".join(t.lines) for name, t in tables.items()))
    failures = [failure for table in tables.values() for failure in table.failures]
    for failure in failures:
        report(failure)
    return WRONG if failures else FINE


@command(
    FILE,
    MODULE,
    entry_option("draw"),
    LAYER,
    fold_option(default="auto"),
    output_option("a .svg, .png, .pdf or .dot picture"),
)
def viz(arguments: Namespace) -> int:
    """Draw a function's dataflow graph, or without -o print it as DOT."""
    is_to_file = arguments.output not in (None, "-")
    if is_to_file:
        output_format(arguments.output, [PICTURE])
    module = chosen_module(arguments)
    entry = entry_of(module, arguments.entry)
    fold = True if arguments.fold is None else arguments.fold
    picture = rx.viz.graph(module, entry, layer=arguments.layer, fold=fold)
    if is_to_file:
        with progress(f"drawing {arguments.output}"), writing(arguments.output):
            picture.save(arguments.output)
    else:
        print(picture.source, end="")
    return FINE


@command(
    FILE,
    option(
        "inputs",
        "INPUT",
        "a .npy file for the next parameter, NAME=FILE.npy, or a .npz file with arrays "
        "named after parameters; with no INPUT at all, the inputs are random",
        nargs="*",
    ),
    MODULE,
    entry_option("run (default: main)"),
    flag("--random", "give random values to parameters without an INPUT"),
    DIM,
    option("--seed", help="for the random inputs (default: 0)", type=int),
    output_option("the result, as .npy or .npz,"),
)
def run(arguments: Namespace) -> int:
    """Run a function on NumPy, with inputs from files or random ones."""
    from rx.cli._inputs import arguments_for
    from rx.cli._results import check_savable, save, show

    if arguments.output:
        output_format(arguments.output, (ARRAY, ARRAYS))
    module = chosen_module(arguments)
    entry = entry_of(module, arguments.entry)
    function: Any = module[entry]
    if arguments.output:
        check_savable(arguments.output, function.ret_struct_info)
    names = rx.analysis.output_names(function)
    values = arguments_for(function, arguments)
    with progress(f"running {entry}"):
        result = rx.run(module, *values, entry=entry)
    if arguments.output:
        save(arguments.output, result, names)
    else:
        show(result, names)
    return FINE
