"""The compiled package's tasks, with the real steps and a real MySQL."""

import json
import shutil
import signal
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from unittest import mock

import pytest
import tensorflow as tf
from google.protobuf import json_format
from kfp.pipeline_spec import pipeline_spec_pb2

from components import image_encoder
from pipeline.home.folder import Home
from pipeline.home.metadata import PASSWORD_VARIABLE, Metadata
from pipeline.runners import preflight
from pipeline.runners.kubeflow import server
from tests import runs
from tests.pipeline.runners.kubeflow import services
from tests.pipeline.runners.kubeflow.cluster import Package, Run, compile_package
from tests.pipeline.runners.kubeflow.services import MYSQL_PASSWORD
from tests.pipeline.runners.test_tracking import logged
from trainer.stored.card import read_card


@pytest.fixture(scope="module")
def mysql_port(tmp_path_factory):
    with services.mysql(tmp_path_factory.mktemp("mysql")) as port:
        yield port


@pytest.fixture(scope="module")
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard, server.url = [], f"http://127.0.0.1:{server.server_port}/hook-t0ken"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


class Deployment:
    """An empty volume, an empty database, and a package for them."""

    def __init__(self, folder, scenes, port, webhook):
        self.folder, self.home, self._webhook = folder, folder / "home", webhook
        self.home.mkdir()
        self._packages = {}
        self._arguments = ["--data", scenes, "--home", self.home, *runs.QUICK]
        self._settings = {
            "volumes": {"data": str(scenes)},
            "secret_env": {"SHOWTELL_WEBHOOK_URL": "showtell/webhook-url"},
            "mysql": {"host": "127.0.0.1", "port": port, "database": f"d{uuid.uuid4().hex}"},
        }

    def new_run(self, *settings, password=MYSQL_PASSWORD, **parameters):
        settings = [f"kubeflow={json.dumps(self._settings)}", *settings]
        changes = [part for setting in settings for part in ("--set", setting)]
        if (key := tuple(changes)) not in self._packages:
            self._packages[key] = compile_package(self.folder, *self._arguments, *changes)
        return self._run(self._packages[key], password, **parameters)

    def new_check(self, monkeypatch, password=MYSQL_PASSWORD):
        """The run that `showtell kubeflow check` submits for a config that also names real data."""
        fake = mock.Mock(**{"wait.return_value": ("SUCCEEDED", None)})
        monkeypatch.setattr(server, "KubeflowServer", lambda *_: fake)
        settings = [f"kubeflow={json.dumps(self._settings)}", "data.path=/none", "train.seed=7"]
        changes = [f"--set={setting}" for setting in settings]
        outcome = runs.showtell("kubeflow", "check", "--host=h", "--home", self.home, *changes)
        assert outcome.status == 0, outcome.err
        return self._run(Package(*fake.submit.call_args.args), password)

    def _run(self, package, password, **parameters):
        secrets = {"showtell/mysql-password": password, "showtell/webhook-url": self._webhook.url}
        return Run(package, str(uuid.uuid4()), secrets, self.folder, **parameters)

    def announced(self, run):
        """The webhook's one message about a run."""
        (message,) = [one for one in self._webhook.heard if one["run_id"] == run.id]
        return message

    def showtell(self, *arguments):
        return runs.showtell(*arguments, "--home", self.home, "--json")


@pytest.fixture(scope="module", autouse=True)
def operator_knows_the_password():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(PASSWORD_VARIABLE, MYSQL_PASSWORD)
        yield


@pytest.fixture
def empty(tmp_path, scenes, mysql_port, webhook):
    return Deployment(tmp_path, scenes, mysql_port, webhook)


# One home goes through `first`, `second`, `killed` and the loss of its database, in that order.
# Each fixture keeps what there was to see at the time, so the tests can come in any order.


@pytest.fixture(scope="module")
def used(tmp_path_factory, scenes, mysql_port, webhook):
    return Deployment(tmp_path_factory.mktemp("cluster"), scenes, mysql_port, webhook)


@pytest.fixture(scope="module")
def first(used, pushed_home):
    """A step that has a process of its own spends ten seconds on imports, so one has."""
    run = used.new_run()
    assert run.in_a_process("check").status == 0, run.failed
    # `killed` is the one that trains.
    shutil.copytree(Home(pushed_home).checkpoints, Home(used.home).checkpoints, dirs_exist_ok=True)
    run.walk({"caption-example-gen", "result", "exit"})
    assert run.failed == {}
    files = {path: path.read_bytes() for path in used.home.rglob("*") if path.is_file()}
    return SimpleNamespace(run=run, files=files, logs=[pod.err for pod in run.pods.values()])


@pytest.fixture(scope="module")
def second(used, first):
    again = used.new_run(password="lost")
    again.id = first.run.id
    repeated = [first.run.here("result").status, again.here("exit").status]
    run = used.new_run().walk()
    result, versions = used.showtell("history").json[-1], used.showtell("status").json["versions"]
    return SimpleNamespace(repeated=repeated, run=run, result=result, versions=versions)


@pytest.fixture(scope="module")
def killed(used, second):
    run = used.new_run("train.seed=1", "gate.min_gain=-100", "gate.keep_promise=false").up_to(
        "trainer"
    )
    metadata = Metadata(Home(used.home))
    with run.start("trainer") as pod:
        while "Trainer" not in metadata.steps(run.id):
            assert pod.poll() is None, pod.stdout.read()
            time.sleep(0.2)
        pod.send_signal(signal.SIGKILL)
    return SimpleNamespace(
        exit=run.here("exit"),
        announced=used.announced(run),
        dry_run=used.showtell("prune", "--dry-run"),
        retried=run.walk(),  # as Kubeflow's Retry button does
        result=used.showtell("history").json[-1],
        rollback=used.showtell("rollback"),
        prune=used.showtell("prune", "--set", "retention.runs=1"),
        status=used.showtell("status").json,
    )


def test_the_first_model_is_pushed(used, first):
    result = used.announced(first.run)
    assert set(first.run.pods) == set(first.run.package.tasks)
    assert (result["outcome"], result["pushed"]) == ("pushed", str(used.home / "serving/1"))
    assert runs.ran(result) == set(result["steps"])
    assert not (used.home / "metadata.sqlite").exists()


def test_the_pods_train_the_model_of_a_local_run(used, first, pushed_home):
    in_pods, local = (read_card(home / "serving/1") for home in (used.home, pushed_home))
    assert in_pods.weights_id == local.weights_id


def test_a_check_of_the_cluster_tests_mysql_and_leaves_no_trace(empty, monkeypatch, webhook):
    run = empty.new_check(monkeypatch, password="wr0ng-one").walk()
    assert "refused the login" in run.failed["check"]
    run = empty.new_check(monkeypatch)
    assert all(len(run.package.upstream(name)) <= 1 for name in run.package.guarded)
    assert len({tuple(run.package.upstream(name)) for name in run.package.guarded}) == len(
        run.package.guarded
    )
    assert not any("retryPolicy" in task for task in run.package.tasks.values())
    monkeypatch.setattr(preflight, "SCENES", 5)
    terminated, not_ours = (empty.home / f"kubeflow-check-{uuid.uuid4()}" for _ in range(2))
    not_ours.mkdir()
    Home(terminated).create()
    assert run.here("check").status == 0, run.failed
    not_ours.rmdir()
    (scratch,) = empty.home.iterdir()
    assert Metadata(Home(scratch)).run(run.id).config["train"]["seed"] != 7
    assert run.here("exit").status == 1  # no step ran
    assert list(empty.home.iterdir()) == []
    assert [one for one in webhook.heard if one["run_id"] == run.id] == []


@pytest.mark.long
def test_a_check_of_the_cluster_pushes_a_model_outside_the_real_history(empty, monkeypatch):
    run = empty.new_check(monkeypatch).walk()
    assert (run.failed, run.metrics["pushed"], list(empty.home.iterdir())) == ({}, 1, [])
    assert empty.new_run().here("check").status == 0
    assert len(empty.showtell("history").json) == 1


def test_the_home_remembers_its_data(used, first, scenes):
    assert Home(used.home).reading["path"] == str(scenes)


def test_the_run_page_has_the_scores_the_verdict_and_the_report(used, first):
    run, result = first.run, used.announced(first.run)
    json_format.Parse((run.outputs / "output.json").read_text(), pipeline_spec_pb2.ExecutorOutput())
    assert run.metrics["eval_bleu4"] == round(result["scores"]["eval"]["bleu4"], 2) > 60
    assert (run.metrics["blessed"], run.metrics["pushed"]) == (1, 1)
    report = used.home / "runs" / run.id / "report.html"
    assert (run.outputs / "report").read_bytes() == first.files[report]


def test_no_secret_reaches_the_package_a_log_or_the_home(first):
    contents = [*map(str.encode, [first.run.package.text, *first.logs]), *first.files.values()]
    for secret in (b"of-the-test", b"hook-t0ken"):
        assert not any(secret in content for content in contents)


def test_an_unchanged_second_run_is_cached_and_pushes_nothing(second):
    run, result = second.run, second.result
    assert run.failed == {}
    assert (result["run_id"], result["outcome"], result["pushed"]) == (run.id, "unchanged", None)
    assert runs.ran(result) <= {"ImportHome", "BaselineCheck", "Pusher"}  # they look at the home
    assert run.metrics["pushed"] == 0
    assert second.versions == [1]


def test_a_repeated_result_and_an_exit_without_the_database_announce_nothing_more(
    used, first, second
):
    assert second.repeated == [0, 0]
    assert used.announced(first.run)["outcome"] == "pushed"


@pytest.mark.long
def test_the_pods_log_each_run_to_mlflow_once(empty, tmp_path):
    with services.mlflow(tmp_path) as server:
        finished = empty.new_run(f"mlflow.uri={server}").walk()
        assert finished.here("result").status == 0  # as a retried pod would
        failed = empty.new_run(f"mlflow.uri={server}", "data.caption_column=absent").walk()
        newer, older = logged(server, "showtell")
    assert (older["run_name"], older["tags"]["outcome"]) == (finished.id, "pushed")
    assert older["metrics"]["eval.bleu4"] == empty.announced(finished)["scores"]["eval"]["bleu4"]
    assert (newer["run_name"], newer["status"]) == (failed.id, "FAILED")


def test_a_run_holds_the_home_between_its_pods(empty, scenes):
    first = empty.new_run()
    assert first.here("check").status == 0
    second = empty.new_run().walk()
    assert set(second.failed) == set(second.pods) == {"check", "exit"}
    assert f"in use by the Kubeflow run {first.id}" in empty.announced(second)["error"]
    for command in (["prune"], ["rollback"], ["run", "--data", scenes]):
        assert first.id in empty.showtell(*command).json["error"]
    first.here("exit")
    assert empty.showtell("prune").status == 0


def test_a_mistake_fails_the_check_whose_log_ends_with_the_cause(empty, tmp_path):
    run = empty.new_run(data=str(tmp_path / "nowhere")).walk({"check", "exit"})
    cause = f"Check failed. There is no file at or under {tmp_path / 'nowhere'}."
    cause += " Check --data or data.path."
    assert {name: log.splitlines()[-1] for name, log in run.failed.items()} == {
        "check": f"Error: {cause}",
        "exit": f"Error: {cause}",
    }
    assert empty.announced(run)["error"] == empty.showtell("history").json[0]["error"] == cause


@pytest.mark.parametrize(
    ("setting", "password", "cause"),
    [
        ("kubeflow.mysql.port={closed}", MYSQL_PASSWORD, "MySQL at 127.0.0.1:{closed}"),
        ("kubeflow.name=showtell", "wr0ng-one", "refused the login"),
        ("kubeflow.volumes.more={folder}/absent", MYSQL_PASSWORD, "cannot read the volume more"),
        ("encoder={{name: resnet18, weights: {folder}}}", MYSQL_PASSWORD, "model.safetensors"),
    ],
    ids=["no database", "wrong password", "no volume", "no weights"],
)
def test_what_the_check_refuses_is_announced_once(empty, capfd, setting, password, cause):
    places = {"closed": services.free_ports(1)[0], "folder": empty.folder}
    run = empty.new_run(setting.format(**places), password=password).walk()
    assert set(run.failed) == set(run.pods) == {"check", "exit"}
    for said in (run.failed["check"], empty.announced(run)["error"]):
        assert cause.format(**places) in said
        assert password not in said + "".join(capfd.readouterr())


def test_a_step_that_was_given_a_gpu_and_sees_none_fails(empty, monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    run = empty.new_run("kubeflow.gpu.count=1")
    assert run.here("check").status == 0
    assert (
        "Trainer failed. A GPU was asked for, and TensorFlow sees none." in run.here("trainer").err
    )


def test_a_run_id_that_was_not_resolved_is_refused(empty):
    run = empty.new_run()
    run.id = "{{$.pipeline_job_uuid}}"
    assert "2.5" in run.walk().failed["check"] and "2.5" in empty.announced(run)["error"]
    assert list(empty.home.iterdir()) == []


@pytest.mark.long
def test_a_killed_pod_is_announced_and_its_retry_carries_on(used, killed):
    assert killed.exit.status == 1
    assert killed.announced["error"].startswith(
        "Trainer ended without an error message: its pod was killed"
    )
    assert killed.dry_run.status == 0  # the home is free
    assert killed.retried.failed == {}
    assert killed.result["pushed"] == str(used.home / "serving/2")
    assert killed.rollback.json["copy_of"] == 1
    assert killed.prune.json["bytes"] > 0
    assert killed.status["versions"] == [1, 2, 3]


class Killed(BaseException):
    """Like SIGKILL, this lets TFX neither tidy up nor record a failure."""


def test_a_retry_meets_nothing_of_the_attempts_before(empty, monkeypatch):
    run = empty.new_run().up_to("image-encoder")
    metadata, real = Metadata(Home(empty.home)), image_encoder.Executor.Do

    def attempt(ending):
        def end_badly(self, inputs, outputs, properties):
            assert not any(image_encoder.folder(outputs, "encoded").glob("left over"))
            real(self, inputs, outputs, properties)
            (image_encoder.folder(outputs, "encoded") / "left over").touch()
            raise ending("out of luck")

        with monkeypatch.context() as patch:
            patch.setattr(image_encoder.Executor, "Do", end_badly)
            return run.here("image-encoder").err

    with pytest.raises(Killed):
        attempt(Killed)
    assert not metadata.run(run.id).error
    for ending, cause in {RuntimeError: "out of luck", KeyboardInterrupt: "was stopped"}.items():
        log = attempt(ending)
        assert log.endswith(f"Error: {metadata.run(run.id).error}\n") and cause in log
    retry = run.here("image-encoder")
    step, error = metadata.steps(run.id)["ImageEncoder"], metadata.run(run.id).error
    assert (retry.status, step.state, error or None) == (0, "ran", None), retry.err
    assert not (step.outputs["encoded"] / "left over").exists()


@pytest.mark.long
def test_after_a_lost_database_nothing_is_encoded_or_pushed_again(used, killed):
    run = used.new_run("kubeflow.mysql.database=replacement").walk()
    assert run.failed == {}
    (result,) = used.showtell("history").json
    assert (result["outcome"], result["data"]["newly_encoded"]) == ("unchanged", 0)
    assert used.showtell("status").json["served"] == killed.status["served"]
