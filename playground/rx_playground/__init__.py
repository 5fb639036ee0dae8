"""The playground's Python. It takes and gives JSON, whose shapes src/jobs.ts lists."""

from __future__ import annotations

import json
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pkgutil import resolve_name
from typing import Any

from rx_playground._replies import LONGEST_TEXT, cut, described

# By name, since the worker that only serves the editor is not to load the rest.
_JOBS = {
    "check": "_editor:check",
    "hover": "_editor:hover",
    "entries": "_views:entries",
    "normal": "_views:normal_form",
    "shapes": "_views:shapes",
    "graph": "_views:graph",
    "kernels": "_views:kernels",
    "run": "_run:run",
    "catalogue": "_passes:catalogue",
    "passes": "_passes:steps",
    "compare": "_compare:compare",
}


class _Printed(StringIO):
    """The start of what is printed, so that a runaway loop does not fill the memory."""

    def write(self, text: str) -> int:
        super().write(text[: LONGEST_TEXT + 1 - self.tell()])
        return len(text)


def answer(job: str, arguments: str) -> str:
    """Do a job. The reply has its "result" or its "error", and what it "printed"."""
    reply: dict[str, Any]
    with redirect_stdout(_Printed()) as printed, redirect_stderr(printed):
        try:
            reply = {"result": resolve_name(f"{__name__}.{_JOBS[job]}")(**json.loads(arguments))}
        except Exception as error:  # Such as running out of memory.
            reply = {"error": described(error)}
    return json.dumps(reply | {"printed": cut(printed.getvalue())})
