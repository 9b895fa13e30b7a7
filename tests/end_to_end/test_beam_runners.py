"""The Beam steps give the same answers wherever their jobs run.

Beam's servers listen on every interface, so the runs happen in a network namespace that has only
loopback, driven by this file as a program.
"""

import json
import multiprocessing
import os
import runpy
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from apache_beam.runners.portability import local_job_service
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
from tests.pipeline.runners.kubeflow import services
from trainer.data.records import read_records
from trainer.model.family import Family

JOB_PORT, DASK_PORT = 8099, 8786
ENGINES = {
    # Beam runs each bundle twice, as a runner does that has lost a worker.
    "processes": {"direct_num_workers": 2, "direct_runner_bundle_repeat": 1},
    # One of its two worker processes is killed while it encodes, and Dask starts another.
    "dask": {"runner": "DaskRunner", "dask_client_address": f"tcp://127.0.0.1:{DASK_PORT}"},
    "portable": {
        "runner": "PortableRunner",
        "job_endpoint": f"localhost:{JOB_PORT}",
        "environment_type": "LOOPBACK",
    },
}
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


def run_on(engines, scenes, reference, folder):
    """With each engine in a new home, a run up to the verdict."""
    # Small jobs, so that there are some for every worker.
    image_encoder.PHOTOS_PER_JOB, Family.photos_per_job = 40, 8
    server = [sys.executable, "-m", "apache_beam.runners.portability.local_job_service_main"]
    os.environ["SPY_FOLDER"] = str(folder)
    if "processes" in engines:
        fork_the_local_workers()
    do_the_other_steps_once()
    with (
        services.serving([*server, f"--port={JOB_PORT}"], JOB_PORT, folder / "job-server.log"),
        services.dask(DASK_PORT, folder) if "dask" in engines else nullcontext(),
    ):
        for engine in engines:
            options = ENGINES[engine]
            beam_options.check(options)
            home = Home(folder / engine)
            home.create()
            repair.records(home)
            # Training is not in question: this leaves the Trainer only the export.
            shutil.copytree(Home(reference).checkpoints, home.checkpoints)
            stored = Metadata(Home(reference)).runs()[0].config
            launcher = Launcher(loading.load(None, scenes, stored | {"beam": options}), home, "run")
            for step in launcher.steps:
                (folder / "now").write_text(f"{engine}-{step}")
                lifecycle.launch_step(launcher, step)
        if "dask" in engines:
            (folder / "now").write_text("dask-backfill")
            Output.PHOTOS_PER_PART = 50
            config = Config(beam=ENGINES["dask"])
            backfill.run(str(scenes), folder / "backfill", None, str(reference), config)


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
    """Holds a home for every engine, and the notes of spy/sitecustomize.py."""
    return run_isolated(ENGINES, scenes, pushed_home, tmp_path_factory.mktemp("engines"))


@pytest.fixture(params=EACH_ENGINE)
def engine(request):
    return request.param


@pytest.fixture
def its_folder(request, engine):
    return request.getfixturevalue("portable_only" if engine == "portable" else "folder")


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


def calls(folder, engine, step, name):
    """How often each process made the call."""
    lines = (folder / f"{engine}-{step}.log").read_text().splitlines()
    return Counter(line.split()[1] for line in lines if line.startswith(name))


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
def test_a_killed_dask_worker_costs_only_the_job_in_hand(folder):
    assert (folder / "killed").read_text() in calls(folder, "dask", "ImageEncoder", "FeatureStore")
    once, ours = (calls(folder, e, "ImageEncoder", "FeatureStore") for e in ("portable", "dask"))
    assert ours.total() == once.total() + 1 and len(ours) > 1


@pytest.mark.long
def test_a_backfill_on_dask_has_each_photo_once(folder, scenes, pushed_home):
    rows = [json.loads(line) for part in folder.glob("backfill/*.jsonl") for line in part.open()]
    expected = runs.showtell("caption", scenes, "--home", pushed_home, "--json").json
    assert sorted((r["file"], r["caption"]) for r in rows) == [
        (r["file"], r["caption"]) for r in expected
    ]
    assert set(calls(folder, "dask", "backfill", "ServedModel").values()) == {1}


def test_a_worker_loads_a_model_once(its_folder, engine):
    # The encoder is needed at two precisions: a quick one, and the served model's.
    assert max(calls(its_folder, engine, "ImageEncoder", "FrozenEncoder").values()) <= 2
    assert set(calls(its_folder, engine, "Calibrator", "ServedModel").values()) == {1}


if __name__ == "__main__":
    sharing.start(Path(sys.argv[2]))
    run_on(sys.argv[1].split(","), *map(Path, sys.argv[3:]))
