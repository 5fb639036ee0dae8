"""Keeping 4 bits of each weight of a model's linear layers: `Quantize().visit("", model)`."""

import numpy as np

from rx import nn

GROUP = 32  # So many neighbours in a row share their 16 levels, which span their own range.


def parameter(values):
    made = nn.Parameter(values.shape, values.dtype.name)
    made.data = values
    return made


class QuantizedLinear(nn.Module):
    def __init__(self, linear):
        groups = linear.weight.data.numpy().reshape(linear.out_features, -1, GROUP)
        low, high = groups.min(-1, keepdims=True), groups.max(-1, keepdims=True)
        step = np.where(high > low, (high - low) / 15, 1)
        first, second = np.split(np.rint((groups - low) / step).astype("uint8"), 2, axis=-1)
        self.codes = parameter(first | second << 4)  # Two to a byte.
        self.low, self.step, self.bias = parameter(low), parameter(step), linear.bias

    def forward(self, x):
        levels = nn.concat([self.codes & 15, self.codes >> 4], dim=-1).astype(x.dtype)
        weight = (levels * self.step + self.low).reshape(-1, x.shape[-1])
        product = x @ weight.permute_dims()
        return product if self.bias is None else product + self.bias


class Quantize(nn.Mutator):
    def visit_module(self, name, node):
        # The last layer stays: it is the most sensitive, and often shares the embedding's weight.
        if isinstance(node, nn.Linear) and name != "lm_head" and node.in_features % GROUP == 0:
            return QuantizedLinear(node)
        return self.visit(name, node)
