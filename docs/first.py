import numpy as np

import rx
from rx.script import R


@R.function
def layer(x: R.Tensor(("n", 4), "float32")):
    w = R.ones((4, 2), "float32")
    y = R.matmul(x, w)
    return R.flatten(y)


layer.show()
print(rx.run(layer, np.ones((3, 4), "float32")))
