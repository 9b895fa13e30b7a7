"""The three Beam steps give the same answers wherever their jobs run.

Beam's servers listen on every interface, so the runs happen in a network namespace that has only
loopback, driven by this file as a program.
"""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from components import image_encoder
from components.artifacts import layout
from components.artifacts.encoded import Encoded
from components.gate import predictions
from pipeline.config import loading
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata
from pipeline.runners import lifecycle
from pipeline.runners.launch import Launcher
from tests import needs, runs
from tests.pipeline.kubeflow import services
from trainer.data.records import read_records

JOB_PORT = 8099
ENGINES = {
    # Beam runs each bundle twice, as a runner does that has lost a worker.
    "retried": {"direct_runner_bundle_repeat": 1},
    "processes": {"direct_num_workers": 2},
    "portable": {
        "runner": "PortableRunner",
        "job_endpoint": f"localhost:{JOB_PORT}",
        "environment_type": "LOOPBACK",
    },
}
STEPS = ("CaptionExampleGen", "ImageEncoder", "Evaluator")


def run_everywhere(scenes, reference, folder):
    """With each engine in a new home, a run up to the verdict."""
    # Small jobs, so that there are some for every worker.
    image_encoder.PHOTOS_PER_JOB, predictions.PHOTOS_PER_JOB = 40, 8
    server = [sys.executable, "-m", "apache_beam.runners.portability.local_job_service_main"]
    with services.serving([*server, f"--port={JOB_PORT}"], JOB_PORT, folder / "job-server.log"):
        for engine, options in ENGINES.items():
            home = Home(folder / engine)
            home.create()
            # Training is not in question: this leaves the Trainer only the export.
            shutil.copytree(Home(reference).checkpoints, home.checkpoints)
            stored = Metadata(Home(reference)).runs()[0].config
            launcher = Launcher(loading.load(None, scenes, stored | {"beam": options}), home, "run")
            for step in launcher.steps:
                os.environ["SPY_LOG"] = str(folder / f"{engine}-{step}.log")
                lifecycle.launch_step(launcher, step)


@pytest.fixture(scope="module")
def folder(scenes, pushed_home, tmp_path_factory):
    folder = tmp_path_factory.mktemp("engines")
    # Beam tells its workers the host's name, which must lead to loopback too.
    prepare = f'{needs.program("ip")} link set lo up && hostname localhost && exec "$@"'
    isolated = [needs.program("unshare"), "--net", "--uts"]
    isolated += ["--map-root-user"] * (os.getuid() != 0) + ["sh", "-c", prepare, "sh"]
    if subprocess.run([*isolated, "true"], capture_output=True, check=False).returncode:
        needs.unavailable("this user cannot make a network namespace")
    path = os.pathsep.join(map(str, [Path(__file__).with_name("spy"), needs.ROOT]))
    # A team's own package, which a worker process would find first.
    (folder / "components").mkdir()
    (folder / "components/__init__.py").touch()
    done = subprocess.run(
        [*isolated, sys.executable, __file__, scenes, pushed_home, folder],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-6000:]
    return folder


def outputs(home, run_id):
    steps = Metadata(Home(home)).steps(run_id)
    return {name: path for step in STEPS for name, path in steps[step].outputs.items()}


@pytest.fixture(params=ENGINES)
def pair(request, folder, pushed_home, first_run):
    """The outputs in one process, and on another engine."""
    return outputs(pushed_home, first_run["run_id"]), outputs(folder / request.param, "run")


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


def test_bundles_really_were_retried(folder):
    once, twice = (calls(folder, e, "CaptionExampleGen", "write") for e in ("portable", "retried"))
    assert twice.total() == 2 * once.total()


def test_jobs_spread_over_both_processes(folder):
    (launcher,) = calls(folder, "retried", "CaptionExampleGen", "write_shard")
    for step, call in zip(STEPS, ("write_shard", "FeatureStore.add", "ServedModel"), strict=True):
        assert len(calls(folder, "processes", step, call).keys() - {launcher}) == 2, step


@pytest.mark.parametrize("engine", ENGINES)
def test_a_worker_loads_a_model_once(folder, engine):
    # The encoder is needed at two precisions: a quick one, and the served model's.
    assert max(calls(folder, engine, "ImageEncoder", "FrozenEncoder").values()) <= 2
    assert set(calls(folder, engine, "Evaluator", "ServedModel").values()) == {1}


if __name__ == "__main__":
    run_everywhere(*map(Path, sys.argv[1:]))
