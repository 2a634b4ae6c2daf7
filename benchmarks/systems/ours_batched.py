"""threadline with `batch=True`."""

from functools import partial

from benchmarks.programs import batched_reader
from benchmarks.systems import ours

running = partial(ours.running, program=batched_reader)
