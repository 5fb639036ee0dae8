import runpy
from pathlib import Path

GENERATOR = Path(__file__).parents[2] / "docs" / "generate_operators.py"


def test_the_page_matches_the_registry():
    generator = runpy.run_path(str(GENERATOR))
    current = generator["PAGE"].read_text("utf-8")
    assert current == generator["page"](), "run `python docs/generate_operators.py`"
