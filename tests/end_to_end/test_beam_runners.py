"""The Beam steps give the same answers wherever their jobs run.

Beam's servers listen on every interface, so the runs happen in a network namespace that has only
loopback, driven by this file as a program. Flink and Spark add two workers' namespaces to it.
"""

import json
import multiprocessing
import os
import runpy
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from apache_beam.runners.portability import local_job_service
from apache_beam.utils.subprocess_server import JavaJarServer
from google.protobuf import text_format
from tfx.orchestration.portable import python_executor_operator

from components import image_encoder
from components.artifacts import layout
from components.artifacts.encoded import Encoded
from pipeline.config import loading
from pipeline.config.settings import Config
from pipeline.home import repair
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata
from pipeline.runners import beam_options, lifecycle
from pipeline.runners.launch import Launcher
from showtell import backfill
from showtell.backfill.output import Output
from tests import needs, runs, sharing
from tests.end_to_end import clusters
from tests.pipeline.runners.kubeflow import services
from trainer.data.records import read_records
from trainer.model.family import Family

JOB_PORT, DASK_PORT = 8099, 8786
ENGINES = {
    # Beam runs each bundle twice, as a runner does that has lost a worker.
    "processes": {"direct_num_workers": 2, "direct_runner_bundle_repeat": 1},
    # One of its two worker processes is killed twice, and each time Dask starts another.
    "dask": {"runner": "DaskRunner", "dask_client_address": f"tcp://127.0.0.1:{DASK_PORT}"},
    "portable": {
        "runner": "PortableRunner",
        "job_endpoint": f"localhost:{JOB_PORT}",
        "environment_type": "LOOPBACK",
    },
    # Each loses one of its two hosts while it encodes, and again during a backfill.
    "flink": clusters.Flink.options,
    "spark": clusters.Spark.options,
}
CLUSTERS = {"flink": clusters.Flink, "spark": clusters.Spark}
LOSE_A_WORKER = ["dask", *CLUSTERS]
PHOTOS_PER_JOB = 40
# The portable runner needs no worker processes, so it is the one that `make test` runs.
EACH_ENGINE = [
    engine if engine == "portable" else pytest.param(engine, marks=pytest.mark.long)
    for engine in ENGINES
]
STEPS = ("CaptionExampleGen", "ImageEncoder", "Calibrator")


def fork_the_local_workers():
    """Each would spend ten seconds on imports. Only the first starts as a user's does."""
    forks, started = multiprocessing.get_context("forkserver"), []
    forks.set_forkserver_preload(["tests.end_to_end.test_beam_runners"])

    class Forked:
        def __init__(self, environment):
            self._process = forks.Process(target=work, args=[environment])
            self._process.start()
            self.wait, self.kill = self._process.join, self._process.kill

        def poll(self):
            return self._process.exitcode

        returncode = property(poll)

    def start(command, shell, env):
        started.append(command)
        return Forked(env) if started[1:] else subprocess.Popen(command, shell=shell, env=env)

    local_job_service.subprocess = SimpleNamespace(Popen=start)
    folder = os.getcwd()
    os.chdir(needs.ROOT)  # the server starts here, away from the team's package
    Forked(None).wait()
    os.chdir(folder)


def work(environment):
    if environment:
        os.environ.update(environment)
        sys.argv[1:] = []
        runpy.run_module("apache_beam.runners.worker.sdk_worker_main", run_name="__main__")


def do_the_other_steps_once():
    """No engine runs them, so later homes get a copy of what they wrote in the first."""
    real, done = python_executor_operator.run_with_executor, {}

    def run(info, executor):
        name = info.pipeline_node.node_info.id
        if name not in ("StatisticsGen", "Transform", "Trainer"):
            return real(info, executor)
        folders = {key: artifact.uri for key, (artifact,) in info.output_dict.items()}
        if name not in done:
            done[name] = folders, real(info, executor)
        first, result = done[name]
        text = text_format.MessageToString(result)
        for key in (key for key in folders if folders[key] != first[key]):
            shutil.copytree(first[key], folders[key], dirs_exist_ok=True)
            text = text.replace(first[key], folders[key])
        return text_format.Parse(text, type(result)())

    python_executor_operator.run_with_executor = run


def start(engine, folder, stack):
    """Starts the engine's servers. Returns what replaces the workers that were killed."""
    if engine in CLUSTERS:
        clusters.make_network(folder)
        JavaJarServer.JAR_CACHE = str(clusters.installed())
        return stack.enter_context(CLUSTERS[engine](folder / "cluster")).start_workers
    if engine == "processes":
        fork_the_local_workers()
    elif engine == "dask":
        stack.enter_context(services.dask(DASK_PORT, folder))
    else:
        server = "apache_beam.runners.portability.local_job_service_main"
        command = [sys.executable, "-m", server, f"--port={JOB_PORT}"]
        stack.enter_context(services.serving(command, JOB_PORT, folder / "job-server.log"))
    return lambda: None


def run_on(engine, scenes, reference, folder, stack):
    """In a new home, a run up to the gate's decision. Then a backfill, if workers can be lost."""
    options, replace_dead_workers = ENGINES[engine], start(engine, folder, stack)
    beam_options.check(options)
    home = Home(folder / engine)
    home.create()
    repair.records(home)
    # Training is not in question: this leaves the Trainer only the export.
    shutil.copytree(Home(reference).checkpoints, home.checkpoints)
    stored = Metadata(Home(reference)).runs()[0].config
    launcher = Launcher(loading.load(None, scenes, stored | {"beam": options}), home, "run")
    # Small jobs, so that there are some for every worker.
    image_encoder.PHOTOS_PER_JOB = Output.PHOTOS_PER_PART = PHOTOS_PER_JOB
    for step in launcher.steps:
        # The Evaluator's jobs are of the Calibrator's kind, and a cluster is slow to start them.
        Family.photos_per_job = 256 if step == "Evaluator" and engine in CLUSTERS else 8
        (folder / "now").write_text(f"{engine}-{step}")
        lifecycle.launch_step(launcher, step)
    if engine in LOSE_A_WORKER:
        replace_dead_workers()
        (folder / "now").write_text(f"{engine}-backfill")
        output = folder / f"{engine}-backfill"
        backfill.run(str(scenes), output, None, str(reference), Config(beam=options))


def run_isolated(engines, scenes, reference, folder):
    arguments = [",".join(engines), sharing.session_folder(), scenes, reference, folder]
    path = os.pathsep.join(map(str, [Path(__file__).with_name("spy"), needs.ROOT]))
    # A team's own package, which a worker process would find first.
    (folder / "components").mkdir()
    (folder / "components/__init__.py").touch()
    done = subprocess.run(
        [*needs.only_loopback(), sys.executable, __file__, *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-6000:]
    return folder


@pytest.fixture(scope="module")
def portable_only(scenes, pushed_home, tmp_path_factory):
    return run_isolated(["portable"], scenes, pushed_home, tmp_path_factory.mktemp("portable"))


@pytest.fixture(scope="module")
def folder(scenes, pushed_home, tmp_path_factory):
    """Holds a home for each engine that needs no Java, and the notes of spy/sitecustomize.py."""
    engines = [engine for engine in ENGINES if engine not in CLUSTERS]
    return run_isolated(engines, scenes, pushed_home, tmp_path_factory.mktemp("engines"))


@pytest.fixture(scope="module")
def flink(scenes, pushed_home, tmp_path_factory):
    clusters.installed()
    return run_isolated(["flink"], scenes, pushed_home, tmp_path_factory.mktemp("flink"))


@pytest.fixture(scope="module")
def spark(scenes, pushed_home, tmp_path_factory):
    clusters.installed()
    return run_isolated(["spark"], scenes, pushed_home, tmp_path_factory.mktemp("spark"))


@pytest.fixture(params=EACH_ENGINE)
def engine(request):
    return request.param


@pytest.fixture
def its_folder(request, engine):
    names = {"portable": "portable_only", "processes": "folder", "dask": "folder"}
    return request.getfixturevalue(names.get(engine, engine))


def outputs(home, run_id):
    steps = Metadata(Home(home)).steps(run_id)
    return {
        name: path for step in (*STEPS, "Evaluator") for name, path in steps[step].outputs.items()
    }


@pytest.fixture
def pair(engine, its_folder, pushed_home, first_run):
    """The outputs in one process, and on another engine."""
    return outputs(pushed_home, first_run["run_id"]), outputs(its_folder / engine, "run")


def test_the_records_are_the_same(pair):
    ours, theirs = (
        {shard.parts[-2:]: list(read_records([shard])) for shard in one["examples"].glob("*/*")}
        for one in pair
    )
    assert ours == theirs
    assert sum(map(len, theirs.values())) == runs.SCENES


def test_the_features_are_the_same_and_stored_once(pair):
    hashes = layout.read(pair[0]["encoded"] / layout.HASHES)
    ours, theirs = (Encoded(one["encoded"]) for one in pair)
    np.testing.assert_allclose(theirs.store.vectors(hashes), ours.store.vectors(hashes), atol=1e-4)
    sizes = [sum(f.stat().st_size for f in one.store_folder.iterdir()) for one in (ours, theirs)]
    assert sizes[1] < 1.2 * sizes[0]


def test_the_captions_and_scores_are_the_same(pair):
    for name in (layout.SCORES, "predictions-eval.json", "predictions-test.json"):
        ours, theirs = (json.loads((one["evaluation"] / name).read_text()) for one in pair)
        assert ours == theirs


def calls(folder, engine, step, name, by="process"):
    """How often each process, or each host, made the call."""
    lines = (folder / f"{engine}-{step}.log").read_text().splitlines()
    column = {"process": 1, "host": 2}[by]
    return Counter(line.split()[column] for line in lines if line.startswith(name))


@pytest.mark.long
def test_bundles_really_were_retried(folder):
    once, twice = (
        calls(folder, e, "CaptionExampleGen", "write") for e in ("portable", "processes")
    )
    assert twice.total() == 2 * once.total()


@pytest.mark.long
@pytest.mark.parametrize("engine", ["processes", "dask"])
def test_jobs_spread_over_the_processes(folder, engine):
    (launcher,) = calls(folder, "portable", "CaptionExampleGen", "write_shard")
    for step, call in zip(STEPS, ("write_shard", "FeatureStore.add", "ServedModel"), strict=True):
        workers = calls(folder, engine, step, call).keys() - {launcher}
        # Dask gives a job to whichever worker is free, and one of them is being replaced.
        assert len(workers) == 2 if engine == "processes" else workers, step


@pytest.mark.long
@pytest.mark.parametrize("engine", CLUSTERS)
def test_the_work_is_done_on_the_clusters_hosts(its_folder, engine):
    for step, call in zip(STEPS, ("write_shard", "FeatureStore.add", "ServedModel"), strict=True):
        hosts = calls(its_folder, engine, step, call, by="host")
        assert hosts and hosts.keys() <= set(clusters.WORKERS), step
    for step, call in (("ImageEncoder", "FeatureStore.add"), ("backfill", "_write")):
        assert calls(its_folder, engine, step, call, by="host").keys() == set(clusters.WORKERS)
    assert set(calls(its_folder, engine, "Calibrator", "ServedModel", by="host").values()) == {1}


@pytest.mark.long
@pytest.mark.parametrize("engine", LOSE_A_WORKER)
@pytest.mark.parametrize(
    ("step", "call"), [("ImageEncoder", "FeatureStore"), ("backfill", "_write")]
)
def test_a_killed_worker_costs_only_the_job_in_hand(its_folder, engine, step, call):
    made = calls(its_folder, engine, step, call)
    assert made[(its_folder / f"{engine}-{step}.killed").read_text()] == 2
    repeated = made.total() - runs.SCENES // PHOTOS_PER_JOB
    assert 1 <= repeated <= (2 if engine == "flink" else 1)  # Flink stops the other worker too


@pytest.fixture(scope="module")
def local_captions(scenes, pushed_home):
    rows = runs.showtell("caption", scenes, "--home", pushed_home, "--json").json
    return [(row["file"], row["caption"]) for row in rows]


@pytest.mark.long
@pytest.mark.parametrize("engine", LOSE_A_WORKER)
def test_a_backfill_has_each_photo_once(its_folder, engine, local_captions):
    parts = its_folder.glob(f"{engine}-backfill/*.jsonl")
    rows = [json.loads(line) for part in parts for line in part.read_text().splitlines()]
    assert sorted((row["file"], row["caption"]) for row in rows) == local_captions
    assert set(calls(its_folder, engine, "backfill", "ServedModel").values()) == {1}


def test_a_worker_loads_a_model_once(its_folder, engine):
    # The encoder is needed at two precisions: a quick one, and the served model's.
    assert max(calls(its_folder, engine, "ImageEncoder", "FrozenEncoder").values()) <= 2
    assert set(calls(its_folder, engine, "Calibrator", "ServedModel").values()) == {1}


if __name__ == "__main__":
    sharing.start(Path(sys.argv[2]))
    os.environ["SPY_FOLDER"] = sys.argv[-1]
    do_the_other_steps_once()
    for name in sys.argv[1].split(","):
        with ExitStack() as servers:
            run_on(name, *map(Path, sys.argv[3:]), servers)
