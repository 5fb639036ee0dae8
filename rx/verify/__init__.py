"""Whether two programs compute the same: refuting that by running them, and proving it."""

from rx._lazy import facade

TYPE_CHECKING: bool = False  # Without the annotation, Jedi completes none of these names.
if TYPE_CHECKING:
    from rx.verify._verifying import NotCheckedWarning as NotCheckedWarning
    from rx.verify._verifying import VerificationError as VerificationError
    from rx.verify._verifying import verifying as verifying
    from rx.verify._prove import Verdict as Verdict
    from rx.verify._prove import prove as prove
    from rx.verify._gradients import assert_gradients
    from rx.verify._programs import CannotCheck, as_module, both_runnable, runnable
    from rx.verify._refute import Options, first_difference
else:
    __getattr__, __dir__ = facade(__name__)
