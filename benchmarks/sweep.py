"""Both solvers on seeded hard problems whose solutions are known another way.

An answer is right, WRONG (its true error is above eps, there is no solution, or `stable` is wrong), refused
(SolveError) or CRASHED. The exit status is 1 if any is wrong or crashed.

    python benchmarks/sweep.py --out sweep.jsonl      # all of it; a second run goes on where the first stopped
    python benchmarks/sweep.py --kind charge hole --dimension 2 --solver reference --count 100
    python benchmarks/sweep.py --show 17 > problem.toml
    python benchmarks/sweep.py --summary shard-1.jsonl shard-2.jsonl
"""

import argparse
import importlib
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from hard_problems import FAILURES, KINDS, Record, dimension_of, draw, judge, kind_of
from hard_problems.printing import as_line, as_toml, summary

SOLVERS = ("reference", "operator")


def shard(text: str) -> slice:
    part, parts = map(int, text.split("/"))
    if not 1 <= part <= parts:
        raise ValueError(text)
    return slice(part - 1, None, parts)


def arguments(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--count", type=int, default=520, help="the indices below this (520), before --kind and --dimension")
    add("--seed", type=int, default=0)
    add("--solver", nargs="+", choices=SOLVERS, default=SOLVERS)
    add("--kind", nargs="+", choices=KINDS, default=KINDS, metavar="KIND", help=", ".join(KINDS))
    add("--dimension", nargs="+", type=int, choices=(2, 3), default=(2, 3))
    add("--only", nargs="+", type=int, metavar="INDEX", help="these indices, in place of --count")
    add("--shard", type=shard, default="1/1", metavar="K/N", help="the K-th of N parts, from 1")
    add("--out", type=Path, metavar="FILE.jsonl", help="append each record here, and skip those that it has")
    add("--show", type=int, metavar="INDEX", help="print a problem file, and solve nothing")
    add(
        "--summary",
        nargs="+",
        type=Path,
        metavar="FILE.jsonl",
        help="print these records' table, and solve nothing",
    )
    return parser.parse_args(words)


def read(*files: Path) -> dict[tuple[int, int, str], Record]:
    """By seed, index and solver. A later record replaces an earlier one."""
    records = (Record(**json.loads(line)) for file in files for line in file.read_text().splitlines())
    return {(record.seed, record.index, record.solver): record for record in records}


def run(options: argparse.Namespace) -> Iterator[Record]:
    done = read(options.out) if options.out and options.out.exists() else {}
    indices = [
        index
        for index in options.only or range(options.count)
        if kind_of(index) in options.kind and dimension_of(index) in options.dimension
    ]
    for solver in options.solver:
        importlib.import_module(f"fbno_{solver}")  # now, so that the first problem is not charged for it
    # Dealt out kind by kind, so that each shard gets its share of the slow ones.
    for index in sorted(sorted(indices, key=kind_of)[options.shard]):
        case = None
        for solver in options.solver:
            record = done.get((options.seed, index, solver))
            if record is None:
                case = case or draw(options.seed, index)
                record = judge(case, solver)
                print(as_line(record), file=sys.stderr, flush=True)
                if options.out:
                    with options.out.open("a") as file:
                        print(json.dumps(asdict(record)), file=file)
            yield record


def main(words: list[str] | None = None) -> int:
    options = arguments(words)
    if options.show is not None:
        print(as_toml(draw(options.seed, options.show)))
        return 0
    records = list(read(*options.summary).values() if options.summary else run(options))
    print(summary(records))
    return int(any(record.outcome in FAILURES for record in records))


if __name__ == "__main__":
    sys.exit(main())
