import re

import pytest
import yaml
from apache_beam.options.pipeline_options import PipelineOptions, PortableOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.portability.portable_runner import PortableRunner
from apache_beam.runners.portability.stager import Stager
from apache_beam.transforms.environments import Environment

from captions.errors import InputError
from pipeline.runners import beam_options
from tests.needs import ROOT
from tests.pipeline.runners.kubeflow.services import free_ports

JOB_SERVER = {"runner": "PortableRunner", "job_endpoint": "embed"}  # which is inside this process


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
    assert isinstance(runner, PortableRunner) and values["sdk_location"] == "container"


@pytest.mark.parametrize(
    ("options", "sentence"),
    [
        ({"direct_workers": 2}, "the nearest is beam.direct_num_workers"),
        ({"direct_num_workers": "many"}, "beam.direct_num_workers: Apache Beam does not accept"),
        ({"runner": "Flunk", "environment_type": "LOOPBACK"}, "Flunk"),
        (
            {"runner": "DataflowRunner"},
            "would lack showtell's code.* --target beam-worker .*docker push",
        ),
        (JOB_SERVER | {"environment_options": ["process_variables=A=b"]}, "process_command"),
        (JOB_SERVER | {"environment_type": "DOCKER"}, "would lack showtell's code"),
        ({"runner": "PortableRunner"}, "address in beam.job_endpoint"),
        ({"runner": "DaskRunner"}, "beam.dask_client_address"),
        ({"runner": "DaskRunner", "direct_num_workers": 2}, "not an option of this Beam's Dask"),
    ],
)
def test_mistakes_are_refused(options, sentence):
    with pytest.raises(InputError, match=sentence):
        beam_options.check(options)


def test_a_dask_scheduler_that_is_not_there_is_refused():
    address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(InputError, match="cannot be reached"):
        beam_options.check(
            {"runner": "dask", "dask_client_address": address, "dask_connection_timeout": 1}
        )


def test_the_manuals_recipes_make_environments_and_stage_nothing(tmp_path):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/clusters.md").read_text(), re.DOTALL)
    recipes = [yaml.safe_load(block)["beam"] for block in blocks if block.startswith("beam:")]
    assert len(recipes) == 2
    for recipe in recipes:
        options = PipelineOptions(beam_options.to_flags(beam_options.complete(recipe)))
        assert set(recipe) <= set(options.get_all_options())
        assert Stager.create_job_resources(options, str(tmp_path)) == []
        Environment.from_options(options.view_as(PortableOptions))
