"""Time a feature's implementation: `python -m benchmarks.call FEATURE IMPLEMENTATION SIZE...`."""

import json
import resource
import sys
from functools import partial

import numpy as np

from benchmarks.features import FEATURES
from benchmarks.measure import measure_in_process
from benchmarks.monitor import get_peak_megabytes


def main(feature_name: str, implementation: str, *sizes: str) -> None:
    """Print a JSON line for each size: the `ResourceUsage` of a call, and quantiles of its output.

    `sizes` must be ascending, because the peak memory is that of the process so far.
    """
    feature = FEATURES[feature_name]
    function = feature.peers.get(implementation, feature.run)
    function(feature.make_input(feature.sizes[0]))  # a warm-up call, so imports are not timed
    for size in sizes:
        usage, output = measure_in_process(partial(function, feature.make_input(int(size))))
        peak_megabytes = get_peak_megabytes(resource.getrusage(resource.RUSAGE_SELF))
        usage = usage._replace(peak_megabytes=peak_megabytes)
        levels = np.linspace(feature.trim, 1 - feature.trim, 9)
        quantiles = np.quantile(np.asarray(output, dtype=float), levels)
        print(json.dumps([usage, quantiles.tolist()]))


if __name__ == "__main__":
    main(*sys.argv[1:])
