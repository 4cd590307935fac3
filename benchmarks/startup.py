"""A small fit from the command line, beside a script that fits the same file with scikit-learn.

Run as ``python -m benchmarks.startup [COMMAND ...]``. ``--cold`` times the first run, which
compiles, instead.
"""

import argparse
import tempfile

from benchmarks import commands
from benchmarks.harness import print_table

ROWS = 200


def cold(name, folder):
    with tempfile.TemporaryDirectory() as cache:
        seconds, _, messages = commands.command(name, folder, NUMBA_CACHE_DIR=cache)
    return f"`{name}`", f"{seconds:.1f}", "yes" if "compiling" in messages else "no"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", metavar="COMMAND", default=["fit", "cluster"])
    parser.add_argument("--cold", action="store_true")
    options = parser.parse_args()
    if not options.cold:
        print_table(commands.HEADER, commands.rows(options.commands, [ROWS], repeats=4))
        return
    with commands.prepared(ROWS) as folder:
        header = ["Command", "First run, s", "Notice"]
        print_table(header, (cold(name, folder) for name in options.commands))


if __name__ == "__main__":
    main()
