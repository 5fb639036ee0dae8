"""Runs the cells in notebooks.json in IPython, as a browser's notebook does."""

import json
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

config = Config({"HistoryManager": {"enabled": False}})
shell = InteractiveShell.instance(config=config)
printed = {}
for name, cells in json.loads(Path("notebooks.json").read_text()).items():
    shell.reset()
    printed[name] = []
    for cell in cells:
        with capture_output() as captured:
            result = shell.run_cell(cell, store_history=True)
        printed[name].append([result.success, captured.stdout, captured.stderr])
Path("printed.json").write_text(json.dumps(printed))
