from functools import partial

import pytest

from components.beam.jobs import JobExecutor
from pipeline.runners import beam_options


class Executor(JobExecutor):
    def Do(self, inputs, outputs, properties):
        raise NotImplementedError


@pytest.mark.parametrize(("count", "pipelines"), [(0, 0), (1, 0), (2, 1)])
def test_a_beam_pipeline_is_started_only_for_several_jobs(tmp_path, count, pipelines):
    made = []

    def make():
        made.append(beam_options.make_pipeline({}))
        return made[-1]

    context = Executor.Context(tmp_dir=str(tmp_path), unique_id="1", make_beam_pipeline_fn=make)
    executor = Executor(context)
    jobs = [partial(str, number) for number in range(count)]
    assert executor.map_jobs("Counting", jobs, [1] * count) == ["0", "1"][:count]
    assert len(made) == pipelines
