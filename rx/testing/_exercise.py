"""Feedback on a reader's answer, for notebooks that teach."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from traceback import extract_tb

from rx.ir import Error, MismatchError, display_in_notebook, in_notebook
from rx.printer import mismatch_html, plain_html

__all__ = ["HINTS", "exercise"]


_RIGHT, _WRONG = "#2a8f46", "#c4620a"


@contextmanager
def exercise(hint: str = "") -> Iterator[None]:
    """A `with` block of assertions that says "Correct", or what is wrong and the hint.

    In a notebook the hint is folded, so that running every cell gives nothing away. It raises
    nothing, so that a notebook with unsolved exercises runs to its end. Do not use it in a test,
    which would always pass.
    """
    try:
        yield
    except Exception as error:  # An answer may fail in any way.
        reason = _reason(error)
        html = mismatch_html(error) if isinstance(error, MismatchError) else plain_html(reason)
        _report(_WRONG, f"Not yet.\n{reason}", f"<b>Not yet.</b>{html}")
        if hint:  # An output of its own, which a stored notebook can leave out.
            folded = f"<details><summary>Hint</summary>{escape(hint)}</details>"
            _report(_WRONG, f"Hint: {hint}", folded)
    else:
        _report(_RIGHT, "Correct.", "<b>Correct.</b>")


def _reason(error: Exception) -> str:
    message = str(error).strip()
    if not isinstance(error, (Error, AssertionError)):
        return f"{type(error).__name__}: {message}"
    return message or f"this failed: {extract_tb(error.__traceback__)[-1].line}"


def _report(colour: str, text: str, html: str) -> None:
    if in_notebook():
        style = f"border-left:4px solid {colour};padding:2px 10px;line-height:1.8"
        display_in_notebook(f'<div style="{style}">{html}</div>', text)
    else:
        print(text)


# Those of the tutorials' exercises, by title. In a cell they would be read too early.
HINTS = {
    # 1. A first function
    "Mend the layer": "R.permute_dims(w) is the transpose, and so is w.T.",
    "Mend the softmax": "R.max takes the same axis= and keepdims= as R.sum.",
    "Be the shape checker": "Broadcasting lines shapes up from the right. A sum removes its axis.",
    # 2. StructInfo and symbolic shapes
    "One function for every size": "You need three names, and one of them twice.",
    "Split the heads": (
        "Reshape to (b, s, 4, 8), swap the middle axes with R.permute_dims, reshape."
    ),
    "Name an unknown size": (
        "Declare k = T.int64(), and let a match_cast of R.unique(labels) define it."
    ),
    # 3. From Python to IR
    "Build it": "bb.emit_output takes a call too, such as R.sum(...).",
    "Teach the parser a minus sign": (
        "For an ast.USub, return an ast.BinOp of ast.Constant(0), ast.Sub() and more."
    ),
    "Walk the IR": "Loop over blocks and bindings. Compare variables with `is`, never by name.",
    # 4. Writing a pass
    "A pass of your own": "Look up call.args[1], and return R.subtract(...) if it is a negation.",
    "Mend the transposes": (
        "Axis i of the result is axis axes_of(inner)[axes_of(call)[i]] of the input."
    ),
    "Find the counterexample": "What does squaring forget?",
    # 5. Kernels
    "A formula": "The shape is (x.shape[0] - 2,), and the formula may read x three times.",
    "Mend a kernel": "Which axis of x is the row? And what does a sum start from?",
    "Another tile": "Two splits and a reorder give five loops. Then unroll and vectorize.",
    # 6. Shapes as values
    "One row for each row": "R.concat_shape joins R.dim(like, 0) and a constant shape.",
    "Mend the annotation": "R.add_shape adds R.dim(a, 0) and R.dim(b, 0). The 4 stays.",
    "Will it fit?": "size_of_cover((2, 3), (height, width)) is the shape of the result.",
    # 7. A PyTorch model
    "Two symbolic sizes": (
        "Give dynamic_shapes=({0: ..., 1: ...},) a torch.export.Dim for each axis."
    ),
    "Count the work": "conv.args[1] holds the weights, as (filters, channels, height, width).",
    "Choose your own group": "Patterns nest as calls do, and the operator is relax.add.",
    # 8. From a wrong pass to a proved one
    "The middle of two numbers": (
        "A bit that both have counts in full, and one that only one has counts half."
    ),
    "Two slices in one": "Which element comes first?",
    # 9. A language model
    "Write a layer": "nn.sum(x * x, -1, True) keeps the axis, and x.shape[-1] is its size.",
    "Write a mutator": "To leave a layer and all that it holds alone, return it.",
    # 10. Gradients and training
    "Be the pass": "That is the adjoint of `t`. The slope of tanh is 1 - t * t.",
    "Through a rounding": "Add to `x` what rounding would add, and hide that from the gradient.",
    # 11. GPU kernels
    "Mend a sum": "A round reads what the last one wrote. All threads must reach a barrier.",
    "Bank conflicts": "In which bank does each row of the tile start, if a row is a little longer?",
    "Threads from a schedule": (
        'Call mine.bind(loop, "blockIdx.x"), and the same for "threadIdx.x".'
    ),
}
