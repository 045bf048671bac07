"""Time this release beside an earlier one. Usage: release.py PROGRAM, with nothing else running.

PROGRAM is the earlier release's `survforest`. Each side uses its own default model, and the two
take turns, so that a slow spell of the machine falls on both. Prints rows of timings.csv.
"""

import subprocess
import sys
import tempfile

from harness import SURVFOREST, ours, record
from speed import HORIZONS, in_scratch_folder, table

TURNS = 3


def beside(earlier):
    name = subprocess.check_output([earlier, "--version"], text=True).strip()

    def both(job, line, turns=TURNS, fresh=False):
        def once(program, model):
            with tempfile.TemporaryDirectory() as home:
                keywords = {"env": {"HOME": home}} if fresh else {}
                return ours(line.format(model=model), 1, program, **keywords)

        runs = [
            (once(SURVFOREST, "new.sforest"), once(earlier, "old.sforest")) for _ in range(turns)
        ]
        own, theirs = map(min, zip(*runs, strict=True))
        record(job, own, {name: {"fit": theirs}})

    both("first fit of 1,000 rows, compiling", f"fit {table(1000)}", 1, fresh=True)
    both("fit 10,000 rows, 500 plain trees", f"fit {table(10_000)} --no-tune")
    for rows in (1000, 100_000, 10_000):
        both(f"fit {rows:,} rows, default", f"fit {table(rows)} -o {{model}}")
    both("predict 1 row, default", f"predict {{model}} {table(1)} {HORIZONS}")
    for rows in (100_000, 1_000_000):
        both(f"predict {rows:,} rows, default", f"predict {{model}} {table(rows)} {HORIZONS}")
    on_new_rows = f"{{model}} {table(100_000)}"
    both("median of 100,000 rows, default", f"predict {on_new_rows} --type median")
    both("evaluate 100,000 rows, default", f"evaluate {on_new_rows}")
    both("importance, 10,000 rows, default", f"importance {{model}} {table(10_000)}")
    both("pdp, 10,000 rows, default", f"pdp {{model}} {table(10_000)} --feature x1 {HORIZONS}")


if __name__ == "__main__":
    program = sys.argv.pop(1)
    in_scratch_folder({"all": lambda: beside(program)})
