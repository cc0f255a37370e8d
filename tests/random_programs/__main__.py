"""Checks random programs. A process that dies is reported, and the run goes on after its program."""

import argparse
import collections
import faulthandler
import multiprocessing
import sys

import torch
from primfuse.conformance.compiling import tune_for_tracing

from random_programs.checking import check


def work(seeds, connection):
    faulthandler.enable()
    tune_for_tracing()
    torch.set_num_threads(2)
    for seed in seeds:
        connection.send(check(seed, ("wrong", "mistraced") if options.verbose else ("wrong",)))


def results(seeds):
    context = multiprocessing.get_context("fork")
    while seeds:
        ours, theirs = context.Pipe(duplex=False)
        process = context.Process(target=work, args=(seeds, theirs), daemon=True)
        process.start()
        theirs.close()
        try:
            while seeds:
                result, seeds = ours.recv(), seeds[1:]
                yield result
        except EOFError:
            yield "crashed", f"CRASHED at seed {seeds[0]}\n"
            seeds = seeds[1:]
        process.join()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--count", type=int, default=20_000)
parser.add_argument("--verbose", action="store_true", help="also print what is unsupported or mistraced")
options, counts = parser.parse_args(), collections.Counter()
for status, report in results(range(options.first, options.first + options.count)):
    counts[status] += 1
    if status in ("wrong", "crashed") or (report and options.verbose):
        print(report, flush=True)
print(", ".join(f"{count} {status}" for status, count in counts.most_common()))
sys.exit(counts["wrong"] + counts["crashed"] > 0)
