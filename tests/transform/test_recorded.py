"""Each file in recorded/ has modules, and what TVM 0.25 printed after a pass on them.

TVM does not print that the index maps of its ConvertLayout are of int32, so that is added.
The details of targets are left out, and the unused function that its FuseTransposeMatmul leaves.
"""

from pathlib import Path

import pytest

import rx
from rx.script import from_source


def recorded_cases():
    for path in sorted(Path(__file__).with_name("recorded").glob("*.txt")):
        for case in path.read_text().split("=== ")[1:]:
            title, modules = case.split("\n", 1)
            yield pytest.param(title.rpartition(": ")[0], *modules.split("--- gives\n"), id=title)


@pytest.mark.parametrize(("call", "before", "expected"), list(recorded_cases()))
def test_a_pass_gives_the_structure_that_tvm_gives(call, before, expected):
    name = call.partition("(")[0]
    transform = eval(call, {name: getattr(rx.transform, name), "rx": rx})
    module = from_source(before)
    after = transform(module)
    rx.analysis.well_formed(after)
    rx.assert_structural_equal(after, from_source(expected))
    rx.assert_structural_equal(module, from_source(before))
