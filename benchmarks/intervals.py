"""How often `compare` is right, on synthetic studies with a known truth. It exits 1 if a design misses a target.

python benchmarks/intervals.py [--studies 1000] [--seed 1] [WORD]
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from designs import AWKWARD, CORE, simulate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("word", nargs="?", default="", help="Only the designs with this in their names.")
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    designs = {name: design for name, design in (CORE | AWKWARD).items() if options.word in name}
    missed = 0
    with ProcessPoolExecutor() as pool:
        results = pool.map(partial(simulate, studies=options.studies, seed=options.seed), designs.values())
        for number, ((name, design), shares) in enumerate(zip(designs.items(), results, strict=True)):
            if not number:
                print(f"| Design | {' | '.join(shares.index)} |")
            misses = [key for key, (low, high) in design.targets.items() if not low <= shares[key] <= high]
            missed += len(misses)
            cells = (f"{share:.1%}{' MISSED' * (key in misses)}" for key, share in shares.items())
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
