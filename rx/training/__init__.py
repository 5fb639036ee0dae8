"""Losses, optimizers, and a trainer that runs them."""

from rx._lazy import facade

TYPE_CHECKING: bool = False  # Without the annotation, Jedi completes none of these names.
if TYPE_CHECKING:
    from rx.training import loss as loss
    from rx.training import optimizer as optimizer
    from rx.training import utils as utils
    from rx.training._setup import AppendLoss as AppendLoss
    from rx.training._setup import SetupTrainer as SetupTrainer
    from rx.training._setup import as_backbone as as_backbone
    from rx.training._trainer import Trainer as Trainer
    from rx.transform import register_te_gradient as register_te_gradient
else:
    __getattr__, __dir__ = facade(__name__)
