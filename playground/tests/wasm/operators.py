"""Runs each module in calls.pickle, as it is and lowered, and keeps the results or the errors."""

import pickle
from pathlib import Path

import rx


def outcome(module, operands, is_lowered):
    try:
        return rx.run(rx.transform.LegalizeOps()(module) if is_lowered else module, *operands)
    except Exception as error:
        return ("refused: " if isinstance(error, rx.Error) else "crashed: ") + repr(error)


calls = pickle.loads(Path("calls.pickle").read_bytes())
outcomes = [[outcome(*call, is_lowered) for is_lowered in (False, True)] for call in calls]
Path("outcomes.pickle").write_bytes(pickle.dumps(outcomes))
