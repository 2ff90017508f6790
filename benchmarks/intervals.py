"""How often `compare` is right, on synthetic studies with a known truth.

python benchmarks/intervals.py [--studies 1000] [--seed 1] [WORD]

Every share that misses its target is marked. It exits 1 if one misses by more than chance explains.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from designs import AWKWARD, CORE, simulate
from targets import is_clear_miss


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("word", nargs="?", default="", help="Only the designs with this in their names.")
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    designs = {name: design for name, design in (CORE | AWKWARD).items() if options.word in name}
    clear_misses = 0
    with ProcessPoolExecutor() as pool:
        results = pool.map(partial(simulate, studies=options.studies, seed=options.seed), designs.values())
        for number, (name, shares) in enumerate(zip(designs, results, strict=True)):
            if number == 0:
                print(f"| Design | {' | '.join(shares.index)} |")
            cells = {event: f"{share:.1%}" for event, share in shares.items()}
            for event, (low, high) in designs[name].targets.items():
                count = round(shares[event] * options.studies)
                if is_clear_miss(count, options.studies, (low, high), len(designs)):
                    cells[event] += " MISSED"
                    clear_misses += 1
                elif not low <= shares[event] <= high:
                    cells[event] += " missed, within chance"
            print(f"| {name} | {' | '.join(cells.values())} |", flush=True)
    sys.exit(1 if clear_misses else 0)


if __name__ == "__main__":
    main()
