"""Where TVM keeps two of this package's names."""

from rx.training._setup import AppendLoss
from rx.transform import register_te_gradient

__all__ = ["AppendLoss", "register_te_gradient"]
