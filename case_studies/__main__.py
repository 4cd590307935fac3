"""Rerun every case study, and redraw its figure."""

from importlib import import_module
from pathlib import Path

FOLDER = Path(__file__).parent
NAMES = sorted(script.stem for script in FOLDER.glob("[a-z]*.py"))

if __name__ == "__main__":
    for name in NAMES:
        print(f"\n# {name}\n", flush=True)
        import_module(f"case_studies.{name}").main(FOLDER / "figures")
