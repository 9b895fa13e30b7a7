"""Our defaults for Flink and Spark. tests/end_to_end/test_beam_runners.py runs the real engines."""

import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PortableOptions
from apache_beam.portability import python_urns
from apache_beam.runners.portability import flink_runner, local_job_service
from apache_beam.transforms.environments import Environment
from apache_beam.utils.subprocess_server import JavaJarServer

from captions.errors import InputError, ShowtellError
from pipeline.runners import beam_options, engines
from tests.pipeline.runners.kubeflow.services import free_ports
from tests.runs import SHOWTELL

JARS = ["flink-1.19-job-server-2.70.0", "flink-1.20-job-server-2.70.0", "spark-3-job-server-2.70.0"]


@pytest.fixture(autouse=True)
def jars(tmp_path, monkeypatch):
    monkeypatch.setattr(JavaJarServer, "JAR_CACHE", str(tmp_path))
    engines._start_job_server.cache_clear()
    paths = [tmp_path / f"beam-runners-{name}.jar" for name in JARS]
    for path in paths:
        path.touch()
    return paths


@pytest.fixture
def flink():
    """The options for a stand-in of Flink's REST API."""

    class Overview(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/overview" else 404)
            self.end_headers()
            self.wfile.write(json.dumps({"flink-version": "1.19.3", "slots-total": 7}).encode())

    with HTTPServer(("127.0.0.1", 0), Overview) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield {"runner": "FlinkRunner", "flink_master": f"127.0.0.1:{server.server_port}"}
        server.shutdown()


def submitted(options):
    beam_options.check(options)
    return beam_options.make_pipeline(options).options


def values(options):
    return submitted(options).get_all_options(retain_unknown_options=True)


def test_flink_uses_every_slot_but_can_do_with_fewer(flink, jars):
    found = values(flink)
    assert (found["parallelism"], found["flink_job_server_jar"]) == (7, str(jars[0]))
    assert found["execution_mode_for_batch"] == "BATCH_FORCED"


def test_embedded_flink_uses_the_jar_of_the_version_that_is_asked_for(jars):
    found = engines.connect({"runner": "FlinkRunner", "flink_version": "1.19"})
    assert found["flink_job_server_jar"] == str(jars[0])


def test_the_jar_of_our_beam_version_is_preferred_to_a_newer_one(jars, tmp_path):
    ours = tmp_path / f"beam-runners-spark-3-job-server-{beam.__version__}.jar"
    for jar in (ours, tmp_path / "beam-runners-spark-3-job-server-2.999.0.jar"):
        jar.touch()
    assert engines.connect({"runner": "SparkRunner"})["spark_job_server_jar"] == str(ours)


def test_the_users_values_come_first(flink):
    given = {"parallelism": 3, "execution_mode_for_batch": "BATCH", "environment_type": "LOOPBACK"}
    found = values(flink | given)
    assert {name: found[name] for name in given} == given and not found["environment_options"]


def test_spark_gets_many_tasks_and_keeps_its_process_between_them(jars):
    own = "-Dspark.default.parallelism=9"
    found = values({"runner": "SparkRunner", "job_server_jvm_properties": own})
    sizes = [each for each in found["job_server_jvm_properties"] if "parallelism" in each]
    assert sizes == ["-Dspark.default.parallelism=128", own]  # Java takes the last
    assert "-Dspark.shuffle.reduceLocality.enabled=false" in found["job_server_jvm_properties"]
    assert int(found["environment_cache_millis"]) > 0
    assert found["spark_job_server_jar"] == str(jars[2])


@pytest.mark.parametrize("runner", ["SparkRunner", "FlinkRunner", "PortableRunner"])
def test_the_workers_run_the_showtell_command(flink, runner):
    options = submitted({"runner": runner, "job_endpoint": flink["flink_master"]})
    assert Environment.from_options(options.view_as(PortableOptions)).command == SHOWTELL


def test_a_missing_job_server_is_not_downloaded(flink, jars):
    jars[0].unlink()
    artifact = f"org.apache.beam:beam-runners-flink-1.19-job-server:{beam.__version__}"
    with pytest.raises(InputError, match=f"mvn dependency:copy -Dartifact={artifact} "):
        beam_options.check(flink)


@pytest.mark.parametrize(
    ("runner", "option", "scheme"),
    [
        ("FlinkRunner", "flink_master", ""),
        ("SparkRunner", "spark_master_url", "spark://"),
        ("PortableRunner", "job_endpoint", ""),
    ],
)
def test_a_cluster_that_does_not_answer_is_refused(runner, option, scheme):
    address = f"{scheme}127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(InputError, match=f"beam.{option}: .*{address}"):
        beam_options.check({"runner": runner, option: address})


def test_a_job_server_that_cannot_start_is_explained(flink, tmp_path):
    options = flink | {"job_server_java_launcher": str(tmp_path / "no-java")}
    with pytest.raises(ShowtellError, match="Check that Java is installed"):
        run(options, print)


def run(options, function):
    with beam_options.make_pipeline(options) as pipeline:
        _ = pipeline | beam.Create([1]) | beam.Map(function)


@pytest.fixture
def in_process(flink, monkeypatch):
    """Options under which Beam's Python job service stands in for the JVM, and a list of starts."""
    starts = []

    def start(server):
        starts.append(server)
        return local_job_service.LocalJobServicer()

    monkeypatch.setattr(flink_runner.FlinkJarJobServer, "start", start)
    monkeypatch.setattr(flink_runner.FlinkJarJobServer, "stop", lambda server: None)
    return flink | {"environment_type": python_urns.EMBEDDED_PYTHON}, starts


def test_pipelines_share_one_job_server_which_leaves_ctrl_c_alone(in_process, tmp_path):
    (options, starts), handler = in_process, signal.getsignal(signal.SIGINT)
    for slots in (1, 2):
        path = tmp_path / f"ran-{slots}"
        run(options | {"parallelism": slots}, lambda _, path=path: Path(path).touch())
        assert path.exists()
    assert len(starts) == 1 and signal.getsignal(signal.SIGINT) is handler


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_failed_job_is_submitted_again(in_process, tmp_path, said):
    def fail_once(_):
        if not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            raise OSError("the worker is gone")

    run(in_process[0], fail_once)
    assert said().count("failed, on attempt") == 1 and "the worker is gone" in said()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_job_that_keeps_failing_is_explained(in_process):
    with pytest.raises(ShowtellError, match="failed 3 times: .*division by zero.*every worker"):
        run(in_process[0], lambda number: number / 0)
