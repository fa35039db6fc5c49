#!/usr/bin/env python3
"""Times data.csv beside pandas.read_csv, and compares their values and their peak memory.

    python3 bench/read_csv.py [--scale 0.1] [--rounds 3] [--folder KEEP_FILES_HERE] [CASE...]

Each read has a new process, and the best round counts. Memory is the growth of the peak resident
size during the read, so neither side pays for its interpreter. Both use their default dtype.
"""
import argparse
import csv
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

GANN = Path(__file__).resolve().parent.parent / "bin" / "gann"

# Each prints its seconds, its kilobytes and the sum of the values' sizes: PATH SEPARATOR DECIMAL [COLUMN...]
GANN_READER = """
local gann, data = require 'gann', require 'gann.data'
local function peak() return io.open('/proc/self/status'):read('*a'):match('VmHWM:%s*(%d+)') end
local before, start = peak(), gann.clock()
local x = data.csv(arg[1], { columns = arg[4] and { unpack(arg, 4) } })
print(gann.clock() - start, peak() - before, gann.abs(gann.where(x:eq(x), x, 0)):double():sum():item())
"""
PANDAS_READER = r"""
import re, sys, time, pandas
def peak(): return int(re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1])
before, start = peak(), time.perf_counter()
x = pandas.read_csv(sys.argv[1], sep=sys.argv[2], decimal=sys.argv[3], usecols=sys.argv[4:] or None)
print(time.perf_counter() - start, peak() - before, x.astype(float).abs().sum().sum())
"""

random = np.random.default_rng(1)


def normal(rows, columns):
    return pd.DataFrame(random.normal(0, 30, (rows, columns))).add_prefix("x")


def pixels(rows, columns):
    return pd.DataFrame(random.integers(0, 256, (rows, columns)) * (random.random((rows, columns)) < 0.3)).add_prefix("x")


def events(rows, columns):
    table = normal(rows, columns - 2).round(2).mask(random.random((rows, columns - 2)) < 0.1)
    table.insert(0, "note", random.choice(["ok", "late, again", 'said "no"', "two\nlines", "sent by post"], rows))
    table.insert(1, "time", 1_700_000_000 + np.arange(rows))
    return table


# The table, its rows and columns, and the options of DataFrame.to_csv.
CASES = {
    "narrow": (normal, 5_000_000, 4, dict(float_format="%.4f")),
    "narrow_17_digits": (normal, 2_000_000, 4, {}),
    "narrow_quoted": (normal, 2_000_000, 4, dict(float_format="%.4f", quoting=csv.QUOTE_ALL)),
    "narrow_gzipped": (normal, 1_000_000, 4, dict(float_format="%.4f", compression="gzip")),
    "decimal_commas": (normal, 2_000_000, 4, dict(float_format="%.2f", sep=";", decimal=",")),
    "words_and_holes": (events, 2_000_000, 5, {}),
    "wide_pixels": (pixels, 20_000, 784, {}),
    "wide_quoted": (normal, 2_000, 5_000, dict(float_format="%.5g", quoting=csv.QUOTE_ALL)),
}


def best(command, source, arguments, rounds):
    runs = [subprocess.run([command, "-", *arguments], input=source, text=True, check=True, stdout=subprocess.PIPE)
            for _ in range(rounds)]
    return min(tuple(map(float, run.stdout.split())) for run in runs)


def compare(name, folder, scale, rounds):
    make, rows, columns, options = CASES[name]
    rows = int(rows * scale)
    path = os.path.join(folder, f"{name}-{rows}.csv" + (".gz" if "compression" in options else ""))
    if not os.path.exists(path):
        make(rows, columns).to_csv(path, index=False, **options)
    if rounds == 0:
        return
    chosen = list(make(1, columns).select_dtypes("number")) if make is events else []
    arguments = [path, options.get("sep", ","), options.get("decimal", "."), *chosen]
    ours, theirs = best(GANN, GANN_READER, arguments, rounds), best(sys.executable, PANDAS_READER, arguments, rounds)
    if not np.isclose(ours[2], theirs[2], rtol=1e-7):
        sys.exit(f"{name}: the values differ")
    print(f"| {name} | {rows:,} x {columns:,} | {os.path.getsize(path) / 1e6:.0f} | {ours[0]:.2f} | {theirs[0]:.2f} "
          f"| {ours[1] / 1e3:.0f} | {theirs[1] / 1e3:.0f} |", flush=True)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of rows")
parser.add_argument("--rounds", type=int, default=3, help="0 only writes the files")
parser.add_argument("--folder", help="keeps the files for the next run")
args = parser.parse_args()
print("| File | Size | MB | gann, s | pandas, s | gann, MB | pandas, MB |\n|---|---|---|---|---|---|---|")
with tempfile.TemporaryDirectory() as scratch:
    for case in args.cases:
        compare(case, args.folder or scratch, args.scale, args.rounds)
