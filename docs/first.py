"""The README's example."""

import numpy as np

import rx
from rx.script import relax as R


@R.function
def twice(x: R.Tensor([4, 5], "float32")):
    return R.add(x, x)


rx.assert_structural_equal(twice.ret_struct_info, R.Tensor([4, 5], "float32"))
twice.show()
print(rx.run(twice, np.ones((4, 5), "float32")))
