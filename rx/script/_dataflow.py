"""`with R.dataflow():` and its `R.output`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rx.core import (
    Binding,
    BindingBlock,
    BlockBuilder,
    DataflowBlock,
    DataflowVar,
    Expr,
    Id,
    StructInfo,
    Var,
    map_struct_info,
    set_struct_info,
)
from rx.ir import ScriptError, children, post_order, rewrite
from rx.script._advice import Output
from rx.script._frame import FAILED, Frame, Hidden, Opaque


class Dataflow(Opaque):
    """The value of `R.dataflow()`. Only the parser can enter it.

    Which variables outlive the block is known only at its end. So all are bound as local, and
    then those from the first output on are made again.
    """

    def __init__(self) -> None:
        self._outputs: dict[Id, Var] = {}
        self._count_at_output: int | None = None

    def __enter__(self) -> None:
        raise ScriptError(
            "`with R.dataflow()` belongs in an `@R.function` or `@R.macro`", "use `bb.dataflow()`"
        )

    def __exit__(self, *exception: object) -> None:
        pass

    def output(self, builder: BlockBuilder, values: Sequence[Any]) -> None:
        if self._count_at_output is not None or not builder.current_block_is_dataflow():
            raise ScriptError("one `R.output` belongs at the end of a `with R.dataflow():` block")
        bindings = builder.open_bindings
        wanted = {id(value) for value in values}
        for binding in bindings:  # In order, as one output may hold the shape of a later one.
            if id(var := binding.var) in wanted:
                self._outputs[var.vid] = Var(var.vid, self._visible(var.struct_info), var.span)
        for value in values:
            if not (isinstance(value, DataflowVar) and value.vid in self._outputs):
                raise ScriptError(f"`{value}` is no variable of this block", "bind it in the block")
        self._count_at_output = len(bindings)

    def _visible(self, sinfo: StructInfo) -> StructInfo:
        def shape(var: Var) -> Var | None:
            return self._outputs.get(var.vid) if type(var) is DataflowVar else var

        return map_struct_info(sinfo, lambda dim: dim, shape)

    def late_binding(self, block: BindingBlock) -> Binding | None:
        """The first binding after `R.output`."""
        count = self._count_at_output
        return block.bindings[count] if count is not None and count < len(block.bindings) else None

    def finish(self, block: BindingBlock, builder: BlockBuilder) -> DataflowBlock:
        bindings = list(block.bindings)
        is_output = [binding.var.vid in self._outputs for binding in bindings]
        first = is_output.index(True) if self._outputs else len(bindings)
        for position in range(first, len(bindings)):
            binding = bindings[position] = replace_variables(bindings[position], self._outputs)
            if binding.var.vid in builder.bound_values:
                builder.bound_values[binding.var.vid] = binding.value
        return DataflowBlock(bindings)

    def release(self, frame: Frame, assigned: dict[str, Any], has_failed: bool) -> None:
        """Give the names that the block assigned, and any others for an output, their meaning."""
        for name, value in assigned.items():
            if type(value) is DataflowVar and value.vid not in self._outputs:
                reason = "is local to the dataflow block that defines it"
                is_excused = has_failed and self._count_at_output is None
                remedy = f"add it to `R.output({name})`"
                value = FAILED if is_excused else Hidden(reason, remedy, Output(name))
            frame.set(name, self._released(value))
        for name, value in frame.names.items():
            if name not in assigned and isinstance(value, (list, dict)):
                self._released(value)

    def _released(self, value: Any) -> Any:
        if type(value) is DataflowVar:
            return self._outputs.get(value.vid, value)
        if isinstance(value, (list, dict)):
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                value[key] = self._released(value[key])
        return tuple(map(self._released, value)) if type(value) is tuple else value


def replace_variables(node: Any, replacements: dict[Id, Var]) -> Any:
    """A node with some variables in the place of others that have the same `Id`."""

    def replaced(var: Var) -> Var:
        return replacements.get(var.vid, var)

    def change(old: Any, new: Any) -> Any:
        if isinstance(new, Var):
            return replaced(new)
        if new is not old and isinstance(old, Expr) and old.struct_info_ is not None:
            set_struct_info(new, map_struct_info(old.struct_info_, lambda dim: dim, replaced))
        return new

    def parts(part: Any) -> list[Any]:
        is_plain = isinstance(part, StructInfo) and getattr(part, "shape_var", True) is None
        return [] if is_plain else children(part)

    is_used = any(
        isinstance(part, Var) and part.vid in replacements for part in post_order(node, parts)
    )
    return rewrite(node, change) if is_used else node
