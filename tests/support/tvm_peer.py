"""A release of TVM in a process of its own, which parses and runs the text that it is sent.

`RX_TVM25` and `RX_TVM27` are the paths of Pythons with those releases. They run this file.
"""

import os
import pickle
import subprocess
import sys

import numpy as np

VARIABLES = {"tvm-0.25": "RX_TVM25", "tvm-0.27": "RX_TVM27"}


class PeerError(Exception):
    def __init__(self, stage, message):
        super().__init__(f"TVM failed to {stage}: {message}")
        self.stage = stage


class Peer:
    def __init__(self, dialect):
        self.dialect, self._process = dialect, None

    def parse(self, node):
        """TVM's own text for what it reads from rx's."""
        return self._ask(node.script(dialect=self.dialect), None)

    def run(self, node, *arguments):
        """What TVM computes from rx's text. A shape comes back as a list."""
        (result,) = self.run_each(node, [arguments])
        if isinstance(result, str):
            raise PeerError("run", result)
        return result

    def run_each(self, node, argument_lists):
        """The result of each run of one build, or the text of its error."""
        results = self._ask(node.script(dialect=self.dialect), list(map(_packed, argument_lists)))
        return [_unpacked(result, np.array) for result in results]

    def close(self):
        if self._process:
            self._process.communicate()
            self._process = None

    def _ask(self, text, arguments):
        self._process = process = self._process or subprocess.Popen(
            [os.environ[VARIABLES[self.dialect]], "-I", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        pickle.dump((text, arguments), process.stdin)
        process.stdin.flush()
        stage = "start"
        try:
            while (reply := pickle.load(process.stdout))[0] == "stage":
                stage = reply[1]
        except EOFError:
            self.close()
            reply = "error", "it crashed"
        if reply[0] == "error":
            raise PeerError(stage, reply[1])
        return reply[1]


def _packed(value):
    """Without NumPy's classes, whose pickles do not cross its versions."""
    if type(value).__name__ in ("ShapeTuple", "Shape"):
        return [int(size) for size in value]
    if value is None or isinstance(value, (int, float, str)):
        return value
    if not hasattr(value, "dtype"):
        return tuple(map(_packed, value))
    array = value.numpy() if hasattr(value, "numpy") else np.asarray(value)
    return {"data": array.tobytes(), "dtype": array.dtype.name, "shape": array.shape}


def _unpacked(value, tensor, shape=list):
    if isinstance(value, dict):
        return tensor(np.frombuffer(value["data"], value["dtype"]).reshape(value["shape"]))
    if isinstance(value, tuple):
        return tuple(_unpacked(field, tensor, shape) for field in value)
    return shape(value) if isinstance(value, list) else value


def _serve():
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # What TVM prints must not get among the replies.
    import ml_dtypes  # noqa: F401  # It teaches NumPy the name bfloat16.
    import tvm
    from tvm import relax

    def reply(*message):
        pickle.dump(message, replies)

    def answer(text, arguments):
        reply("stage", "parse")
        node = tvm.script.from_source(text)
        if arguments is None:
            return str(node.script(show_meta=True))
        reply("stage", "build")
        module = node if isinstance(node, tvm.IRModule) else tvm.IRModule({"main": node})
        module = relax.transform.LambdaLift()(module)
        machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
        reply("stage", "run")
        return [outcome(machine["main"], each) for each in arguments]

    def outcome(function, arguments):
        try:
            return _packed(
                function(*_unpacked(arguments, tvm.runtime.tensor, tvm.runtime.ShapeTuple))
            )
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    tvm.register_global_func("tests.observe", lambda value: None)
    while sys.stdin.buffer.peek():
        try:
            reply("value", answer(*pickle.load(sys.stdin.buffer)))
        except Exception as error:
            reply("error", f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    _serve()
