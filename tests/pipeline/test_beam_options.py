import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from captions.errors import InputError
from pipeline.runners import beam_options

JOB_SERVER = {"runner": "PortableRunner", "job_endpoint": "localhost:8099"}


def parsed(options):
    beam_options.check(options)
    pipeline = beam_options.make_pipeline(options)
    return pipeline.runner, pipeline.options.get_all_options()


@pytest.mark.parametrize("options", [{}, {"runner": "DirectRunner"}, {"--runner": "direct"}])
def test_the_direct_runner_is_the_engine_that_downloads_nothing(options):
    runner, values = parsed(options)
    assert isinstance(runner, FnApiRunner) and values["direct_running_mode"] == "in_memory"


def test_several_workers_are_processes_unless_told_otherwise():
    assert parsed({"direct_num_workers": 2})[1]["direct_running_mode"] == "multi_processing"
    threads = {"direct_num_workers": 2, "direct_running_mode": "multi_threading"}
    assert parsed(threads)[1]["direct_running_mode"] == "multi_threading"


def test_switches_and_lists():
    values = parsed({"profile_cpu": True, "streaming": False, "experiments": ["a", "b"]})[1]
    assert values["profile_cpu"] and not values["streaming"]
    assert {"a", "b"} <= set(values["experiments"])


@pytest.mark.parametrize(
    "workers", [{"sdk_container_image": "x"}, {"environment_type": "LOOPBACK"}]
)
def test_a_job_server_takes_its_engines_options_and_downloads_no_sdk(workers):
    runner, values = parsed(JOB_SERVER | workers | {"only_flink_knows": 4})
    assert (type(runner).__name__, values["sdk_location"]) == ("PortableRunner", "container")


@pytest.mark.parametrize(
    ("options", "sentence"),
    [
        ({"direct_workers": 2}, "the nearest is beam.direct_num_workers"),
        ({"direct_num_workers": "many"}, "beam.direct_num_workers: Apache Beam does not accept"),
        ({"runner": "Flunk", "environment_type": "LOOPBACK"}, "Flunk"),
        (JOB_SERVER, "would lack showtell's code"),
    ],
)
def test_mistakes_are_refused(options, sentence):
    with pytest.raises(InputError, match=sentence):
        beam_options.check(options)
