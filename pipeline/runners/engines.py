"""Runs Beam pipelines on Flink and Spark, given only the cluster's address.

With Beam's own defaults, all the work would go to one Flink slot or two Spark tasks, a lost Flink
worker would fail the run, and the workers would be containers that cannot see the home.
"""

import atexit
import functools
import json
import re
import shutil
import socket
import sysconfig
import urllib.request
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability import flink_runner, portable_runner, spark_runner
from apache_beam.runners.runner import PipelineResult
from apache_beam.utils.subprocess_server import JavaJarServer

from captions import progress
from captions.errors import InputError, ShowtellError
from pipeline.config.settings import BeamOptions

_ATTEMPTS = 3
# This mode runs Flink's tasks one after another if there are too few slots, as after a lost worker.
_FLINK_DEFAULTS: BeamOptions = {"execution_mode_for_batch": "BATCH_FORCED"}
_SPARK_JVM_DEFAULTS = [
    "-Dspark.default.parallelism=128",  # Spark would count the cores before its executors start
    "-Dspark.shuffle.reduceLocality.enabled=false",  # or it keeps the tasks on the first worker
    "-XX:+IgnoreUnrecognizedVMOptions",  # Java 8 does not know the options that Java 17 needs
    *(f"--add-opens=java.base/{p}=ALL-UNNAMED" for p in ("sun.nio.ch", "java.nio", "java.util")),
    "--add-opens=java.base/java.lang.invoke=ALL-UNNAMED",
]


def engine(options: BeamOptions) -> str | None:
    """Return "flink", "spark" or "portable", or None for a runner without a job server."""
    name = str(options["runner"]).lower().removesuffix("runner")
    return name if name in ("flink", "spark", "portable") else None


def with_defaults(options: BeamOptions) -> BeamOptions:
    """Return the options with our defaults added. The user's own values come first."""
    defaults = dict(_FLINK_DEFAULTS) if engine(options) == "flink" else {}
    is_process = str(options.get("environment_type", "PROCESS")).upper() == "PROCESS"
    if is_process and "sdk_container_image" not in options:
        # Without the cache, Spark would start a process and load the model for every task.
        defaults |= {"environment_type": "PROCESS", "environment_cache_millis": 30_000}
        if not any(name.startswith(("environment_o", "environment_config")) for name in options):
            command = shutil.which("showtell", path=sysconfig.get_path("scripts")) or "showtell"
            defaults["environment_options"] = [f"process_command={command}"]
    if engine(options) == "spark":
        given = options.get("job_server_jvm_properties", [])
        listed = given if isinstance(given, list) else [str(given)]
        options = options | {"job_server_jvm_properties": [*_SPARK_JVM_DEFAULTS, *listed]}
    return defaults | options


def connect(options: BeamOptions) -> BeamOptions:
    """Reach the cluster, and add Flink's number of slots and the path of the job server's jar."""
    name, found, version = engine(options), BeamOptions(), "3"
    for option in ("job_endpoint", "spark_master_url"):
        if address := re.fullmatch(r"(?:spark://)?([\w.-]+):(\d+)", str(options.get(option))):
            try:
                socket.create_connection((address[1], int(address[2])), timeout=30).close()
            except OSError as error:
                raise InputError(f"beam.{option}: {address[0]} does not answer: {error}.") from None
    if name == "flink":
        version = (PipelineOptions([]).get_all_options() | options)["flink_version"]
        if not (master := str(options.get("flink_master", "[auto]"))).startswith("["):
            version, found["parallelism"] = _ask_flink(master)
    if not options.keys() & {"job_endpoint", f"{name}_job_server_jar"}:
        if name == "portable":
            raise InputError("PortableRunner needs its job server's address in beam.job_endpoint.")
        found[f"{name}_job_server_jar"] = _find_jar(f"beam-runners-{name}-{version}-job-server")
    return found | options


def _ask_flink(master: str) -> tuple[str, int]:
    """Return a Flink cluster's minor version, such as "1.20", and its number of task slots."""
    url = f"{flink_runner.FlinkRunner.add_http_scheme(master).rstrip('/')}/overview"
    try:
        with urllib.request.urlopen(url, timeout=30) as response:
            overview = json.load(response)
        version, slots = overview["flink-version"], overview["slots-total"]
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"beam.flink_master: no Flink REST API is at {url}: {error}.") from None
    # A cluster that starts task managers on demand has no slots while it is idle.
    return ".".join(version.split(".")[:2]), max(slots, 1)


def _find_jar(artifact: str) -> str:
    """Return the job server's jar in Beam's cache. Beam would download it without being asked."""
    jars = sorted(Path(JavaJarServer.JAR_CACHE).glob(f"{artifact}-*.jar"))
    if jars := [jar for jar in jars if jar.stem == f"{artifact}-{beam.__version__}"] or jars:
        return str(jars[-1])
    raise InputError(
        "Beam's job server is not installed. Download it with `mvn dependency:copy -Dartifact="
        f"org.apache.beam:{artifact}:{beam.__version__} -DoutputDirectory="
        f"{JavaJarServer.JAR_CACHE}`, or set beam.job_endpoint to one that is running."
    )


class Runner(portable_runner.PortableRunner):
    """Submits all of a process's pipelines to one job server, and retries those that fail.

    Beam 2.59 starts a JVM for each Flink pipeline, keeps them all, and breaks Ctrl-C. Beam's
    option for retries has no effect on Flink's batch jobs. Our workers skip any finished work.
    """

    def __init__(self, name: str | None, flags: list[str]) -> None:
        super().__init__()
        self._server = name, tuple(flag for flag in flags if not flag.startswith("--parallelism="))

    def default_job_server(self, options: PipelineOptions) -> Any:
        return SimpleNamespace(start=functools.partial(_start_job_server, *self._server))

    def run_pipeline(self, pipeline: Any, options: PipelineOptions) -> Any:
        for attempt in range(1, _ATTEMPTS + 1):
            result = super().run_pipeline(pipeline, options)
            try:
                return PipelineResult(result.wait_until_finish())
            except RuntimeError as error:
                cause = str(error).split("FAILED: ")[-1].strip().splitlines()[-1].rstrip(".")
                progress.warn(f"The cluster's job failed, on attempt {attempt}: {cause}.")
        raise ShowtellError(
            f"The cluster's job failed {_ATTEMPTS} times: {cause}. Check that every worker has "
            "showtell, the home and the data at the same paths as this machine, and read its log."
        )


@functools.cache
def _start_job_server(name: str, flags: tuple[str, ...]) -> Any:
    kind = flink_runner.FlinkJarJobServer if name == "flink" else spark_runner.SparkJarJobServer
    server = kind(PipelineOptions(flags))
    try:
        service = server.start()
    except (OSError, RuntimeError) as error:
        raise ShowtellError(
            f"Beam's job server did not start: {error}. Check that Java is installed, and run "
            f"`java -jar {server.path_to_jar()}` to see the server's own error."
        ) from None
    atexit.register(server.stop)
    return service
