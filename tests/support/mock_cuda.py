"""A pytest plugin that stands in for NVIDIA's driver, under the real cuda-bindings and NVRTC.

It loads a `libcuda.so.1` whose functions are those of `Driver`, so it is for a process of its own.
A kernel runs as its CUDA text compiled for the CPU, where undefined behaviour traps.
"""

import atexit
import ctypes
import re
import shutil
import subprocess
import tempfile
import threading
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from pathlib import Path

from rx.backend.gpu import _cuda

INVALID_VALUE, OUT_OF_MEMORY, INVALID_IMAGE, INVALID_CONTEXT, NOT_FOUND = 1, 2, 200, 201, 500
CONTEXT, MEMORY = 0xC0, 1 << 30
# By the numbers of `CUdevice_attribute`.
ATTRIBUTES = {
    1: 1024,
    2: 1024,
    3: 1024,
    4: 64,
    8: 49152,
    10: 32,
    13: 1410000,
    16: 108,
    75: 8,
    76: 0,
}

LIBRARY = """
extern "C" {
void* (*look_up)(const char*);
int cuGetProcAddress_v2(const char* name, void** function, int, unsigned long, int* status) {
  *function = look_up(name);
  if (status) *status = !*function;
  return 0;
}
}
"""

CUDA_ON_THE_CPU = """
#include <math.h>
#include <stdlib.h>
#include <ucontext.h>
#include <utility>
#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(n)
struct Index { unsigned x, y, z; };
static Index blockIdx, threadIdx, gridDim, blockDim;
static unsigned long long rx_shared[1 << 15];
static ucontext_t scheduler, threads[1024];
static int running, waiting;
static void __syncthreads() { ++waiting; swapcontext(threads + running, &scheduler); }
static int atomicCAS(int* at, int old, int value) { int was = *at; if (was == old) *at = value; return was; }
static int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
static int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, x)

template <class... Args, size_t... n>
static void call(void (*kernel)(Args...), void** args, std::index_sequence<n...>) { kernel(*(Args*)args[n]...); }
template <class... Args>
static void call(void (*kernel)(Args...), void** args) { call(kernel, args, std::index_sequence_for<Args...>()); }

// Nonzero if only some threads of a block reach a barrier.
extern "C" int launch(void (*thread)(void**), void** args, unsigned* sizes, int has_barriers) {
  static char stacks[1024][1 << 17];
  static void (*body)(void**), **given;
  body = thread, given = (decltype(given))args;
  gridDim = {sizes[0], sizes[1], sizes[2]}, blockDim = {sizes[3], sizes[4], sizes[5]};
  int count = sizes[3] * sizes[4] * sizes[5];
  for (unsigned block = 0; block < sizes[0] * sizes[1] * sizes[2]; ++block) {
    blockIdx = {block % sizes[0], block / sizes[0] % sizes[1], block / sizes[0] / sizes[1]};
    for (int n = 0; n < count * has_barriers; ++n) {
      getcontext(threads + n);
      threads[n].uc_stack = {stacks[n], 0, sizeof stacks[n]}, threads[n].uc_link = &scheduler;
      makecontext(threads + n, [] { body((void**)given); }, 0);
    }
    do {
      for (waiting = running = 0; running < count; ++running) {
        threadIdx = {running % sizes[3], running / sizes[3] % sizes[4], running / sizes[3] / sizes[4]};
        if (has_barriers) swapcontext(&scheduler, threads + running);
        else thread(args);
      }
      if (waiting % count) return 1;
    } while (waiting);
  }
  return 0;
}
"""
STAND_INS = {
    r'asm\("cvt\.f32\.f16.*\)': "wide = __builtin_bit_cast(_Float16, a)",
    r'asm\("cvt\.rn\.f16.*\)': "bits = __builtin_bit_cast(unsigned short, (_Float16)a)",
    r"extern __shared__ .*": "",
}

FOLDER = Path(tempfile.mkdtemp())
atexit.register(shutil.rmtree, FOLDER)


def compiled(text, *options):
    path = FOLDER / f"{len(list(FOLDER.iterdir()))}.so"
    command = ["c++", "-xc++", "-std=c++17", "-w", "-shared", "-fPIC", *options, "-o", path, "-"]
    subprocess.run(command, input=text, text=True, check=True)
    return ctypes.CDLL(str(path))


def takes(*types, in_context=True):
    """Declare a function as cuda.h does. It returns a status, or None for success."""

    def declare(method):
        def call(*args):
            if in_context and not getattr(DRIVER.local, "contexts", None):
                return INVALID_CONTEXT
            return method(DRIVER, *args) or 0

        return ctypes.CFUNCTYPE(c_int, *types)(call)

    return declare


class Driver:
    def __init__(self):
        self.local, self.text = threading.local(), ""
        self.blocks, self.modules, self.functions = {}, [None], [None]

    def holds(self, address, size):
        blocks = self.blocks.items()
        return any(start <= address and address + size <= start + len(b) for start, b in blocks)

    @takes(c_uint, in_context=False)
    def cuInit(self, flags):
        return flags and INVALID_VALUE

    @takes(POINTER(c_int), in_context=False)
    def cuDeviceGetCount(self, count):
        count[0] = 1

    @takes(POINTER(c_int), c_int, in_context=False)
    def cuDeviceGet(self, device, index):
        device[0] = index

    @takes(c_void_p, c_int, c_int, in_context=False)
    def cuDeviceGetName(self, name, length, device):
        ctypes.memmove(name, b"mock GPU\0rubbish", 16)

    @takes(POINTER(c_int), c_int, c_int, in_context=False)
    def cuDeviceGetAttribute(self, value, attribute, device):
        value[0] = ATTRIBUTES[attribute]

    @takes(POINTER(c_size_t), c_int, in_context=False)
    def cuDeviceTotalMem(self, size, device):
        size[0] = MEMORY

    @takes(POINTER(c_void_p), c_int, in_context=False)
    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = CONTEXT

    @takes(c_void_p, in_context=False)
    def cuCtxPushCurrent(self, context):
        vars(self.local).setdefault("contexts", []).append(context)
        return context != CONTEXT and INVALID_CONTEXT

    @takes(POINTER(c_void_p))
    def cuCtxPopCurrent(self, context):
        context[0] = self.local.contexts.pop()

    @takes()
    def cuCtxSynchronize(self):
        pass

    @takes(POINTER(c_uint64), c_size_t)
    def cuMemAlloc(self, address, size):
        if not 0 < size <= MEMORY:
            return OUT_OF_MEMORY if size else INVALID_VALUE
        block = ctypes.create_string_buffer(b"\xab" * size, size)
        address[0] = ctypes.addressof(block)
        self.blocks = self.blocks | {address[0]: block}
        return None

    @takes(c_uint64)
    def cuMemFree(self, address):
        self.blocks = dict(self.blocks)
        return self.blocks.pop(address, None) is None and INVALID_VALUE

    @takes(c_uint64, c_ubyte, c_size_t)
    def cuMemsetD8(self, address, byte, size):
        return not (self.holds(address, size) and ctypes.memset(address, byte, size))

    def copy(self, target, source, size, *on_device):
        if (self.holds(target, size), self.holds(source, size)) != on_device:
            return INVALID_VALUE
        return not ctypes.memmove(target, source, size)

    @takes(c_uint64, c_void_p, c_size_t)
    def cuMemcpyHtoD(self, *args):
        return self.copy(*args, True, False)

    @takes(c_void_p, c_uint64, c_size_t)
    def cuMemcpyDtoH(self, *args):
        return self.copy(*args, False, True)

    @takes(c_uint64, c_uint64, c_size_t)
    def cuMemcpyDtoD(self, *args):
        return self.copy(*args, True, True)

    @takes(POINTER(c_void_p), c_void_p)
    def cuModuleLoadData(self, module, image):
        if ctypes.string_at(image, 4) != b"\x7fELF":
            return INVALID_IMAGE
        text = self.text
        for pattern, stand_in in STAND_INS.items():
            text = re.sub(pattern, stand_in, text)
        for name in re.findall(r"__launch_bounds__.*\n(\w+)", text):
            text += f'extern "C" void run_{name}(void** args) {{ call({name}, args); }}\n'
        checks = "-fsanitize=undefined,float-cast-overflow", "-fsanitize-undefined-trap-on-error"
        module[0] = len(self.modules)
        self.modules.append((compiled(CUDA_ON_THE_CPU + text, *checks), text))
        return None

    @takes(c_void_p)
    def cuModuleUnload(self, module):
        self.modules[module] = None

    @takes(POINTER(c_void_p), c_void_p, c_char_p)
    def cuModuleGetFunction(self, function, module, name):
        name = name.decode()
        found = re.search(
            rf"bounds__\((\d+)\)\n{name}\(.*?\n}}", self.modules[module][1], re.DOTALL
        )
        if not found:
            return NOT_FOUND
        function[0] = len(self.functions)
        facts = {"threads": int(found[1]), "barriers": "__syncthreads" in found[0], "shared": 49152}
        self.functions.append({"module": module, "name": name, **facts})
        return None

    @takes(c_void_p, c_int, c_int)
    def cuFuncSetAttribute(self, function, attribute, value):
        self.functions[function]["shared"] = value
        return attribute != 8 or value > 163 << 10

    @takes(c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p)
    def cuLaunchKernel(self, function, *args):
        function, (*sizes, shared, stream, params, extra) = self.functions[function], args
        is_too_large = (
            sizes[3] * sizes[4] * sizes[5] > function["threads"] or max(sizes[1:3]) > 65535
        )
        if not all(sizes) or is_too_large or shared > function["shared"] or stream or extra:
            return INVALID_VALUE
        library = self.modules[function["module"]][0]
        thread = library[f"run_{function['name']}"]
        return library.launch(thread, c_void_p(params), (c_uint * 6)(*sizes), function["barriers"])


@ctypes.CFUNCTYPE(c_void_p, c_char_p)
def look_up(name):
    function = vars(Driver).get(name.decode())
    return function and ctypes.cast(function, c_void_p).value


def compile_and_remember(text, *options, compile_cuda=_cuda.compile_cuda):
    DRIVER.text = text
    return compile_cuda(text, *options)


DRIVER = Driver()
_cuda.compile_cuda = compile_and_remember
LOADED = compiled(LIBRARY, "-Wl,-soname,libcuda.so.1")
c_void_p.in_dll(LOADED, "look_up").value = ctypes.cast(look_up, c_void_p).value
