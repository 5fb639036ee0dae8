import numpy as np
import pytest

import rx
from rx.analysis import shape_function
from rx.script import R, T


def test_it_gives_the_shapes_that_arise():
    @R.function
    def main(x: R.Tensor(("n", "?"), "float32"), y: R.Tensor(("?", "?"), "float32")):
        k, n = T.int64(), T.int64()
        joined = R.match_cast(R.concat([x, y], axis=1), R.Tensor((n, k), "float32"))
        return R.zeros((k + 1, n), "int32"), (joined[1:, ::3], R.sum(R.nonzero(x), axis=1))

    shapes = shape_function(main)
    assert all(isinstance(p.struct_info, rx.ShapeStructInfo) for p in shapes.params)
    assert rx.analysis.well_formed(shapes)
    rx.assert_structural_equal(rx.script.from_source(shapes.script()), shapes)
    for n, a, b in [(0, 0, 0), (1, 1, 0), (5, 3, 4)]:
        first, (second, third) = main(np.ones((n, a), "float32"), np.ones((n, b), "float32"))
        assert shapes((n, a), (n, b)) == (first.shape, (second.shape, third.shape))


def test_shapes_scalars_and_tuples_are_inputs_too():
    @R.function
    def main(parts: R.Tuple(R.Tensor(ndim=1), R.Shape(ndim=1)), k: R.Prim("int64")):
        return R.tile(parts[0], R.add_shape(parts[1], R.from_extents(k)))

    assert shape_function(main)(((3,), (2,)), 5) == (21,)


def test_it_names_the_binding_whose_size_depends_on_data():
    @R.function
    def counted(x: R.Tensor(("n", 4), "float32")):
        k = T.int64()
        found = R.nonzero(x)
        named = R.match_cast(found, R.Tensor((2, k), "int64"))
        return R.permute_dims(named)

    @R.function
    def reshaped(x: R.Tensor(("n",), "float32"), sizes: R.Tensor((2,), "int64")):
        target = R.tensor_to_shape(sizes)
        return R.exp(R.reshape(x, target))

    with pytest.raises(rx.ShapeError, match=r"depends on data, through `found = R.nonzero\(x\)`"):
        shape_function(counted)
    with pytest.raises(rx.ShapeError, match="through `target = R.tensor_to_shape"):
        shape_function(reshaped)


def test_it_needs_a_function_whose_parameters_have_ranks():
    @R.function
    def main(x: R.Tensor):
        return R.exp(x)

    with pytest.raises(rx.ShapeError, match="depends on `x: R.Tensor`"):
        shape_function(main)
    with pytest.raises(TypeError, match="main"):
        shape_function(rx.IRModule({"main": main}))
