"""The hints of the tutorials' exercises, by title. In a cell they would be read too early."""

__all__ = ["HINTS"]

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
