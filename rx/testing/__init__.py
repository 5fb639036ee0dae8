"""Assertions about programs and passes."""

from rx._lazy import facade

TYPE_CHECKING: bool = False  # Without the annotation, Jedi completes none of these names.
if TYPE_CHECKING:
    from rx.testing._assertions import *
    from rx.testing._exercise import *
    from rx.testing._fuzz import *
    from rx.testing._generate import *
    from rx.testing._reduce import *
    from rx.ir import assert_structural_equal as assert_structural_equal
    from rx.verify import assert_gradients as assert_gradients

    # For rx's other packages.
    from rx.testing._fuzz import Check, Fuzzer, as_pass, failing_like
    from rx.testing._reduce import Reduction, size_of
else:
    __getattr__, __dir__ = facade(__name__)
