"""What makes the fuzzer test the passes that find little in a generated program.

A pass that changes a signature is followed by a `main` with the old one, so that results compare.
"""

from functools import reduce

from support.passes import PATTERNS
from support.rules import ALGEBRA, program

import rx
from rx import transform
from rx.script import R

DEVICES = [rx.VDevice("llvm"), rx.VDevice("llvm", 1)]
STORE = {}
PACKED = {
    "load": lambda index, name=None: STORE["weights"][index],
    "store": lambda index, value: STORE["results"].__setitem__(index, value),
    "start": lambda *weights: STORE.update(weights=weights, results={}),
    "result": lambda index: STORE["results"][index],
}
for name, function in PACKED.items():
    rx.register_func(f"fuzzed.{name}", function)


@rx.register_func("relax.ext.lib")
def interpreted(functions, options, constant_names):
    def compiled(func):
        def run(*arrays):
            results = rx.run(func, *arrays[: len(func.params)])
            results = results if isinstance(results, tuple) else [results]
            for output, result in zip(arrays[len(func.params) :], results, strict=True):
                output[...] = result

        return run

    return [compiled(func) for func in functions]


def between(preparations, step, finish=lambda after, before: after):
    """The pass with what goes around it. Only its own changes count."""

    def run(module):
        prepared = reduce(lambda mod, prepare: prepare(mod), preparations, module)
        after = step(prepared)
        return module if rx.structural_equal(prepared, after) else finish(after, module)

    run.__name__ = step.info.name
    return run


def with_main(module, like, body):
    """The module with a `main` of the same parameters as `like`, which returns `body`'s value."""
    builder, params = rx.BlockBuilder(module), rx.copy_with_new_vars(like).params
    with builder.function("main", params, pure=False):
        builder.emit_func_output(body(builder, params))
    return builder.get()


def renamed(name, **attrs):
    def rename(module):
        module = module.clone()
        module[name] = module["main"].with_attrs({"global_symbol": name, **attrs})
        del module["main"]
        return module

    return rename


def with_a_caller(module):
    main = module["main"]
    module = renamed("model", num_input=len(main.params) // 2)(module)
    return with_main(module, main, lambda _, params: module.model(*params))


def through_a_tuple(module):
    main = module["main"]
    module = renamed("model")(module)
    builder, pack = rx.BlockBuilder(module), lambda xs: rx.Tuple([*xs[:1], rx.Tuple(xs[1:])])
    packed = rx.Var("packed", pack(rx.copy_with_new_vars(main).params).struct_info)
    with builder.function("unpack", [packed], pure=main.is_pure, private=True):
        fields = [packed[0], *packed[1]] if main.params else []
        unpack = builder.emit_func_output(module.model(*fields))
    return with_main(builder.get(), main, lambda _, params: unpack(pack(params)))


def callback(builder, name, lazy):
    untyped = builder.match_cast(rx.ExternFunc(name), rx.ObjectStructInfo())
    return builder.match_cast(untyped, lazy.params[-1].struct_info)


def lazily(*callbacks, loads, stores):
    def finish(after, before):
        main = before["main"]

        def body(builder, params):
            builder.emit(R.call_packed("fuzzed.start", *params, sinfo_args=R.Object))
            lazy = after["lazy_transform_params"]
            args = [*([] if loads else params), *(callback(builder, c, lazy) for c in callbacks)]
            result = builder.emit(after.lazy_transform_params(*args))
            if not stores:
                return result
            is_tuple = isinstance(main.ret_struct_info, rx.TupleStructInfo)
            infos = main.ret_struct_info.fields if is_tuple else [main.ret_struct_info]
            results = [
                builder.emit(R.call_packed("fuzzed.result", R.prim_value(i), sinfo_args=R.Object))
                for i in range(len(infos))
            ]
            return rx.Tuple(results) if is_tuple else results[0]

        return with_main(after, main, body)

    return finish


def lazy_ready(module):
    """One public function, whose weights are all tensors."""
    if not all(isinstance(p.struct_info, rx.TensorStructInfo) for p in module["main"].params):
        raise rx.UnsupportedError("its parameters are not weights")
    module = renamed("lazy_transform_params")(module)
    module["lazy_transform_params"] = module["lazy_transform_params"].without_attr("num_input")
    others = {n: f for n, f in module.by_name.items() if n != "lazy_transform_params"}
    module.update({name: func.without_attr("global_symbol") for name, func in others.items()})
    return module


class Hinting(rx.Rewriter):
    def new_value(self, binding):
        value = super().new_value(binding)
        is_tensor = isinstance(value, rx.Call) and isinstance(
            value.struct_info, rx.TensorStructInfo
        )
        is_chosen = is_tensor and len(self.builder_.bound_values) % 3 == 0
        return R.hint_on_device(self.builder_.emit(value), rx.cpu()) if is_chosen else value


def with_hints(module):
    module = module.clone()
    module.update_global_info("vdevice", DEVICES[:1])
    module["main"] = Hinting(module).rewrite(module["main"])
    return module


def on_a_device(param):
    sinfo = param.struct_info
    is_tensor = isinstance(sinfo, rx.TensorStructInfo) and sinfo.shape is not None
    return rx.TensorStructInfo(sinfo.shape, sinfo.dtype, DEVICES[0]) if is_tensor else None


def offloaded(module):
    try:
        return transform.FuseOpsByPattern(PATTERNS, annotate_codegen=True)(module)
    except rx.WellFormedError as error:
        if "cyclic dependency" not in error.message:
            raise
        raise rx.UnsupportedError("its match has a cycle") from error


LAZY_PARAMS = transform.LazyTransformParams("fuzzed.load", "fuzzed.store")
STEPS = {
    **{name: getattr(transform, name)() for name in ALGEBRA},
    "BundleModelParams": between([with_a_caller], transform.BundleModelParams()),
    "ComputePrimValue": transform.ComputePrimValue(),
    "DataflowUseInplaceCalls": transform.DataflowUseInplaceCalls(),
    "ExpandTupleArguments": between([through_a_tuple], transform.ExpandTupleArguments()),
    "LazyGetInput": between(
        [lazy_ready], transform.LazyGetInput(), lazily("fuzzed.load", loads=True, stores=False)
    ),
    "LazySetOutput": between(
        [lazy_ready], transform.LazySetOutput(), lazily("fuzzed.store", loads=False, stores=True)
    ),
    "LazyTransformParams": between([lazy_ready], LAZY_PARAMS, lazily(loads=True, stores=True)),
    "RealizeVDevice": between([with_hints], transform.RealizeVDevice()),
    "RunCodegen": between([offloaded], transform.RunCodegen()),
    "UpdateParamStructInfo": between([with_hints], transform.UpdateParamStructInfo(on_a_device)),
    "UpdateVDevice": between(
        [with_hints, transform.RealizeVDevice()], transform.UpdateVDevice(DEVICES[1], 0)
    ),
}
_ARITHMETIC = program("x[n, 3], y[3]", "z = R.exp(x) * y", "R.nn.relu(z - z * x) + R.negative(x)")
EXAMPLES = dict.fromkeys(STEPS, (_ARITHMETIC,)) | ALGEBRA
EXAMPLES["ComputePrimValue"] = [
    program("x[n, m]", "k = R.prim_value(n // 2)", "(R.strided_slice(x, [0], [0], [k]), k)"),
    program("x[n, m]", "(R.exp(x), R.prim_value(n * m + 1))"),
]
