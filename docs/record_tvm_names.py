"""Record the public names of TVM's modules. Run it with the Python that has TVM 0.25."""

import functools
import importlib
import inspect
from pathlib import Path

MODULES = """
    tvm tvm.arith tvm.ir tvm.ir.instrument tvm.ir.transform tvm.relax tvm.relax.analysis
    tvm.relax.distributed tvm.relax.dpl tvm.relax.frontend tvm.relax.frontend.nn
    tvm.relax.frontend.nn.op tvm.relax.frontend.nn.spec tvm.relax.frontend.nn.llm.kv_cache
    tvm.relax.frontend.nn.llm.position_embedding tvm.relax.op tvm.relax.op.ccl tvm.relax.op.grad
    tvm.relax.op.image tvm.relax.op.nn tvm.relax.op.vision tvm.relax.training tvm.relax.transform
    tvm.rpc tvm.runtime tvm.s_tir tvm.s_tir.Schedule tvm.s_tir.dlight tvm.s_tir.meta_schedule
    tvm.s_tir.transform tvm.script.parser.ir tvm.script.relax tvm.script.tirx tvm.target tvm.te
    tvm.testing tvm.tirx tvm.tirx.analysis tvm.tirx.transform tvm.topi tvm.topi.nn tvm_ffi
""".split()


def _is_offered(name, value):
    """Not a module, nor a type alias, nor what was imported from outside TVM."""
    if name.startswith("_") or name == "TYPE_CHECKING" or inspect.ismodule(value):
        return False
    origin = getattr(value, "__module__", None) or "tvm"
    return origin.startswith("tvm") or isinstance(value, (functools.partial, property))


def names_in(path):
    parent, _, child = path.rpartition(".")
    is_class = child[0].isupper()
    owner = importlib.import_module(parent if is_class else path)
    members = vars(getattr(owner, child)) if is_class else dict(inspect.getmembers(owner))
    return sorted(name for name, value in members.items() if _is_offered(name, value))


if __name__ == "__main__":
    lines = (" ".join([path, *names_in(path)]) for path in MODULES)
    Path(__file__).with_name("tvm_names.txt").write_text("\n".join(lines) + "\n", "utf-8")
