"""Bringing a kernel into the form that default schedules start from."""

from __future__ import annotations

from rx.tir._function import PrimFunc
from rx.tir.analysis._ranges import doubtful_indices
from rx.tir.analysis._stages import as_stage, root_of, steps_of
from rx.tir.schedule._base import ScheduleBase
from rx.tir.schedule._handles import SBlockRV, block_handle
from rx.tir.schedule._registry import step
from rx.tir.schedule._tree import ScheduleError
from rx.tir.transform._inline import inline_temporaries
from rx.tir.transform._raise import raise_blocks
from rx.tir.transform._steps import desugared


class PrepareSteps(ScheduleBase):
    @step("PrepareStages")
    def prepare_stages(self, inline: bool = True) -> list[SBlockRV]:
        """Put blocks in bare loops and inline temporaries, as `rx.build` does before its rules.

        It gives the block of each nest that is still in its plain form.
        """
        if (name := self._working_on) is None:
            raise ScheduleError("the module does not have just one kernel", "call `work_on`")
        func = raise_blocks(self._kernel(name).func)
        if inline and not _may_overrun_temporary(func):
            func = inline_temporaries(func)
        self._commit(name, func.body)
        stages = filter(None, map(as_stage, steps_of(func)))
        return [block_handle(name, stage.block) for stage in stages]


def _may_overrun_temporary(func: PrimFunc) -> bool:
    """The error of such an index would be inlined away."""
    root = root_of(func)
    if root is None or not root.alloc_buffers:
        return False
    given = {buffer.data for buffer in func.buffer_map.values()}
    return any(at[0].buffer.data not in given for at, _ in doubtful_indices(desugared(func)))
