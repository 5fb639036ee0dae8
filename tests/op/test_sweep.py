"""Every operator, in every dtype and on every route, against a reference that is not rx.

    pytest tests/op/test_sweep.py -k softplus

Compiling takes most of the time, so some dtypes are built only with `RX_SWEEP=1`.
"""

import os
from collections import defaultdict
from functools import cache

import numpy as np
import pytest
from op.sweep import elementwise, layers, movement, reductions, routes
from op.sweep.expected import (
    NOT_EXPORTED,
    NOT_LOWERED,
    REFUSED,
    SPELLED_WITH_OTHERS,
    WITHOUT_ELEMENTS,
)
from op.sweep.values import DTYPES, Values
from support.operators import built_in_operators

import rx

pytest.importorskip("torch")

FAMILIES = [f for module in (elementwise, reductions, movement, layers) for f in module.FAMILIES]
EXTRAS = {"run": "numpy", "lowered": "numpy", "built": "llvmlite", "exported": "onnxruntime"}
USUALLY_BUILT = ("bool", "int8", "uint64", "float16", "float32")
# Backward operators are derived from their forward ones, and so state nothing of their own.
STATED = [name for name in built_in_operators() if not name.endswith("_backward")]
OPERATORS = sorted({*STATED, *SPELLED_WITH_OTHERS} - set(WITHOUT_ELEMENTS))


@cache
def probes_by_operator():
    found = defaultdict(list)
    with np.errstate(all="ignore"):
        for values in map(Values, DTYPES):
            for probe in (probe for family in FAMILIES for probe in family(values)):
                found[probe.operator].append((values.dtype, probe))
    return found


def rows_for(table, probe, dtype):
    """The rows that name a probe or its operator, and the dtype."""
    names = {probe.name, f"{probe.operator}/*"}
    return [row for row in table if names & set(row[0].split()) and dtype in row[1]]


def outcome(probe, route):
    """One of "refused", "not exported", "not lowered" and "ran", and what is wrong, if anything."""
    try:
        module, status = probe.module, "ran"
    except rx.Error:
        return "refused" if probe.reference else "ran", None
    try:
        if route == "lowered" and routes.operators_in(routes.lower(module)) and probe.reference:
            status = "not lowered"
        results = list(getattr(routes, route)(module, probe.operands))
    except routes.NotExported:
        return "not exported" if probe.reference else "ran", None
    except Exception as error:
        is_due = probe.reference is None and isinstance(error, (rx.Error, routes.ModelFailed))
        return status, None if is_due else f"{type(error).__name__}: {' '.join(str(error).split())}"
    with np.errstate(all="ignore"):
        return status, next(filter(None, map(probe.fault, results)), None)


def expected_status(probe, dtype, route):
    tables = {"refused": REFUSED}
    tables |= {"not lowered": NOT_LOWERED} if route == "lowered" else {}
    tables |= {"not exported": NOT_EXPORTED} if route == "exported" else {}
    listed = (status for status, table in tables.items() if rows_for(table, probe, dtype))
    return next(listed, "ran") if probe.reference else "ran"


@pytest.mark.parametrize("route", EXTRAS)
@pytest.mark.parametrize("operator", OPERATORS)
def test_operator(operator, route):
    pytest.importorskip(EXTRAS[route])
    probes = probes_by_operator()[operator]
    assert {dtype for dtype, _ in probes} == set(DTYPES), "it needs a probe in tests/op/sweep"
    problems = []
    for dtype, probe in probes:
        if route == "built" and dtype not in USUALLY_BUILT and not os.environ.get("RX_SWEEP"):
            continue
        status, fault = outcome(probe, route)
        if status != (listed := expected_status(probe, dtype, route)):
            problems.append(f"{probe.name} in {dtype}: {status}, but expected.py has: {listed}")
        if fault:
            problems.append(f"{probe.name} in {dtype}: {fault}")
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)


def test_the_tables_name_only_what_is_probed():
    names = {probe.name for probes in probes_by_operator().values() for _, probe in probes}
    names |= {f"{operator}/*" for operator in OPERATORS}
    rows = [*REFUSED, *NOT_LOWERED, *NOT_EXPORTED]
    assert {name for row in rows for name in row[0].split()} <= names
