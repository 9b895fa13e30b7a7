"""What a runner itself spends on each job: jobs that do nothing, as the Beam steps run theirs.

python -m benchmarks.tasks [--jobs 2000] [--set beam.KEY=VALUE]...
"""

import argparse
import json
import os
import tempfile
import time

import apache_beam as beam

from pipeline.config.loading import parse_overrides
from pipeline.runners import beam_options


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--set", action="append", default=[], dest="settings")
    given = parser.parse_args()
    options = {key.removeprefix("beam."): v for key, v in parse_overrides(given.settings).items()}
    beam_options.check(options)
    seconds = []
    for count in (1, 1, given.jobs):  # the first pays the imports, and the second what is fixed
        with tempfile.TemporaryDirectory() as folder:
            began, names = time.monotonic(), [f"{folder}/{n}" for n in range(count)]
            with beam_options.make_pipeline(options) as pipeline:
                _ = pipeline | beam.Create(names) | beam.Map(lambda name, do=os.mkdir: do(name))
            seconds.append(time.monotonic() - began)
            assert all(map(os.path.exists, names))
    each = (seconds[2] - seconds[1]) / (given.jobs - 1)
    print(json.dumps({"seconds_a_pipeline": seconds[1], "milliseconds_a_job": 1000 * each}))


if __name__ == "__main__":
    main()
