import re
import subprocess
import sys

import pytest
import yaml
from google.protobuf import json_format
from kfp.kubernetes import kubernetes_executor_config_pb2

from pipeline.config import loading
from pipeline.config.kubeflow import PASSWORD_SECRET, KubeflowSettings
from pipeline.home.folder import Home
from pipeline.runners.kubeflow import tasks
from pipeline.runners.launch import Launcher
from showtell.server.access import PROBES, TOKEN_VARIABLE
from tests.needs import ROOT
from tests.pipeline.runners.kubeflow.cluster import compile_package
from tests.runs import showtell

SETTINGS = """
data: {path: /data/photos}
kubeflow:
  volumes: {photos: /data}
  pull_secrets: [pull]
  env: {TZ: UTC}
  secret_env: {AWS_SECRET_ACCESS_KEY: s3/key}
  pod: {cpu: 0.5, memory_gb: 3, timeout_minutes: 10, retries: 4}
  steps: {Trainer: {memory_gb: 32, timeout_minutes: 600}}
  gpu:
    count: 4
    node_selector: {pool: gpus}
    tolerations: [{key: gpu, effect: NoSchedule}, {key: team, value: ours}]
"""
WITH_GPU = {"image-encoder": 1, "trainer": 4, "calibrator": 1, "evaluator": 1}


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    (folder / "config.yaml").write_text(SETTINGS)
    return compile_package(folder, "--config", folder / "config.yaml", "--image", "ours:1")


def config_in(package, folder, **parameters):
    """The config that a task rebuilds."""
    command = package.command("trainer", "id", folder, **parameters)
    data, settings = (command[command.index(name) + 1] for name in ("--data", "--settings"))
    return tasks.prepare("Trainer", "id", data, str(folder), settings, True, print).config


def test_the_tasks_are_the_local_graph_between_a_check_and_an_exit_handler(package, tmp_path):
    steps = Launcher(loading.load().for_model("scratch"), Home(tmp_path), "id").steps
    step_of = {task: package.container(task)["args"][0] for task in package.guarded}
    edges = {step_of[task]: {step_of[one] for one in package.upstream(task)} for task in step_of}
    expected = {name: set(upstream or ["Check"]) for name, upstream in steps.items()}
    assert edges == expected | {"Check": set(), "Result": {"Pusher"}}
    assert package.tasks["exit"]["triggerPolicy"]["strategy"] == "ALL_UPSTREAM_TASKS_COMPLETED"


def test_every_task_has_the_image_volumes_and_secrets_and_no_cache(package):
    for name, task in package.tasks.items():
        container, pod = package.container(name), package.pod(name)
        assert not task["cachingOptions"].get("enableCache")
        assert container["image"] == "ours:1"
        assert {one["name"]: one["value"] for one in container["env"]} == {
            "TZ": "UTC",
            "HF_HUB_CACHE": "/showtell/model-hub",
        }
        mounts = {mount["constant"]: mount["mountPath"] for mount in pod["pvcMount"]}
        assert mounts == {"showtell-home": "/showtell", "photos": "/data"}
        assert [(s["secretName"], *s["keyToEnv"][0].values()) for s in pod["secretAsEnv"]] == [
            ("showtell", "SHOWTELL_MYSQL_PASSWORD", "mysql-password"),
            ("s3", "AWS_SECRET_ACCESS_KEY", "key"),
        ]
        assert pod["imagePullSecret"] == [{"secretName": "pull"}]


def test_requests_timeouts_and_retries(package):
    for name, task in package.tasks.items():
        resources, big = package.container(name)["resources"], name == "trainer"
        assert resources["cpuRequest"] == 0.5
        assert resources["memoryRequest"] == pytest.approx((32 if big else 3) * 2**30 / 1e9)
        assert package.pod(name)["activeDeadlineSeconds"] == ("36000" if big else "600")
        retries = task.get("retryPolicy", {}).get("maxRetryCount", 0)
        assert retries == (0 if name in ("check", "exit") else 4)
        if retries:
            allowed = int(task["retryPolicy"]["backoffMaxDuration"].removesuffix("s"))
            assert allowed > max(3600, 5 * int(package.pod(name)["activeDeadlineSeconds"]))


def test_only_the_steps_that_use_gpus_go_to_their_nodes(package):
    for name in package.tasks:
        gpus, pod = package.container(name)["resources"].get("accelerator"), package.pod(name)
        if name in WITH_GPU:
            assert (gpus["type"], int(gpus["count"])) == ("nvidia.com/gpu", WITH_GPU[name])
            assert pod["nodeSelector"] == {"labels": {"pool": "gpus"}}
            assert pod["tolerations"] == [
                {"key": "gpu", "operator": "Exists", "effect": "NoSchedule"},
                {"key": "team", "operator": "Equal", "value": "ours"},
            ]
        else:
            assert not (gpus or pod.keys() & {"nodeSelector", "tolerations"})


def paths_in(value, path=""):
    if isinstance(value, list):
        return {found for each in value for found in paths_in(each, path)}
    if isinstance(value, dict) and not path.endswith("labels"):
        return {found for key in value for found in paths_in(value[key], f"{path}/{key}")}
    return {path}


def test_the_pods_have_only_fields_that_every_server_knows(package):
    """A server refuses any other. Hold a new one against the protocol buffers of 2.5 first."""
    assert paths_in([package.pod(name) for name in package.tasks]) == {
        "/activeDeadlineSeconds",
        *(f"/emptyDirMounts/{field}" for field in ("volumeName", "mountPath", "medium")),
        "/imagePullSecret/secretName",
        "/nodeSelector/labels",
        *(f"/pvcMount/{field}" for field in ("constant", "mountPath")),
        *(f"/secretAsEnv/{f}" for f in ("secretName", "keyToEnv/envVar", "keyToEnv/secretKey")),
        *(f"/tolerations/{field}" for field in ("key", "operator", "value", "effect")),
    }


def test_the_pods_fit_kubeflows_schema(package):
    schema = kubernetes_executor_config_pb2.KubernetesExecutorConfig()
    # The older stack's library predates 2.5, and knows only volumes, secrets and node selectors.
    known = {field.json_name for field in schema.DESCRIPTOR.fields}
    pod = {field: value for field, value in package.pod("trainer").items() if field in known}
    assert json_format.MessageToDict(json_format.ParseDict(pod, schema)) == pod
    assert pod == package.pod("trainer") if "emptyDirMounts" in known else len(pod) == 3


def test_a_pod_with_several_gpus_has_shared_memory(package):
    assert [name for name in package.tasks if "emptyDirMounts" in package.pod(name)] == ["trainer"]
    (mount,) = package.pod("trainer")["emptyDirMounts"]
    assert (mount["mountPath"], mount["medium"]) == ("/dev/shm", "Memory")
    _, job = yaml.safe_load_all((ROOT / "deploy/kubernetes/train.yaml").read_text())
    pod = job["spec"]["template"]["spec"]
    mounts = {one["mountPath"]: one["name"] for one in pod["containers"][0]["volumeMounts"]}
    assert {"name": mounts["/dev/shm"], "emptyDir": {"medium": "Memory"}} in pod["volumes"]


def test_the_manuals_secret_has_every_key_that_a_manifest_reads():
    secret = yaml.safe_load((ROOT / "deploy/kubernetes/secret.yaml").read_text())
    made = re.findall(r"--from-literal=([\w-]+)=", (ROOT / "docs/kubeflow.md").read_text())
    assert set(made) == set(secret["stringData"])


@pytest.mark.parametrize("preset", loading.PRESETS)
def test_a_task_rebuilds_the_config_that_was_compiled(preset, tmp_path):
    package = compile_package(tmp_path, "--config", preset, "--data", "s3://photos/{SPAN}")
    assert config_in(package, tmp_path) == loading.load(preset, "s3://photos/{SPAN}")


def test_the_data_parameter_decides_whether_the_synthetic_preset_applies(tmp_path):
    package = compile_package(tmp_path, "--set", "train.epochs=3")
    for data in ("", "/data/real"):
        expected = loading.load(None, data or None, {"train.epochs": 3})
        assert config_in(package, tmp_path, data=data) == expected
        assert (expected.encoder.name == "tiny") == (data == "")


def test_text_that_kubernetes_would_expand_stays_text(tmp_path):
    marker = "{{{workflow.name}} $(HOME) é"
    package = compile_package(tmp_path, "--data", "/showtell/x", "--set", f"data.marker={marker}")
    assert "$(" not in package.text and "{{workflow" not in package.text
    assert config_in(package, tmp_path).data.marker == marker


def test_no_push_leaves_out_the_pusher_and_the_password_may_be_elsewhere(tmp_path):
    elsewhere = "kubeflow.secret_env.SHOWTELL_MYSQL_PASSWORD=database/password"
    package = compile_package(tmp_path, "--no-push", "--set", elsewhere)
    assert [one["secretName"] for one in package.pod("check")["secretAsEnv"]] == ["database"]
    assert "pusher" not in package.tasks and package.upstream("result") == ["evaluator"]
    assert "--no-push" in package.container("exit")["args"]


@pytest.mark.parametrize(
    ("setting", "sentence"),
    [
        ("webhook.url=http://127.0.0.1/t0ken", "kubeflow.secret_env"),
        ("mlflow.uri=http://ann:t0ken@127.0.0.1", "MLFLOW_TRACKING_PASSWORD"),
        ("beam.s3_secret_access_key=t0ken", "kubeflow.secret_env"),
        ("beam.environment_options=process_variables=A_TOKEN=t0ken", "kubeflow.secret_env"),
        ("kubeflow.env.AWS_SECRET_ACCESS_KEY=t0ken", "kubeflow.secret_env"),
        ("kubeflow.steps.Train.cpu=8", "Trainer"),
        ("kubeflow.volumes.more=/showtell", "each path once"),
        ("kubeflow.volumes.more=data", "kubeflow.volumes.more"),
        ("kubeflow.gpu.count=3", "kubeflow.gpu.count"),
        ("kubeflow.name=Show Tell", "kubeflow.name"),
    ],
)
def test_a_secret_or_a_mistake_writes_no_package(tmp_path, setting, sentence):
    outcome = showtell("kubeflow", "compile", "--output", tmp_path / "p.yaml", "--set", setting)
    assert outcome.status == 2 and sentence in outcome.err and "t0ken" not in outcome.err
    assert list(tmp_path.iterdir()) == []


def test_help_imports_no_kfp():
    code = (
        "import sys, showtell.cli as c; c.invoke(['kubeflow', 'submit', '-h']); print(*sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "--host" in printed and not {"kfp", "tfx", "tensorflow"} & set(printed)


def test_the_manifests_make_what_the_default_settings_name():
    files = sorted((ROOT / "deploy/kubernetes").glob("*.yaml"))
    documents = [one for file in files for one in yaml.safe_load_all(file.read_text())]
    made = {(one["kind"], one["metadata"]["name"]): one for one in documents}
    settings = KubeflowSettings()
    mysql, (secret, key) = settings.mysql, PASSWORD_SECRET.split("/")
    assert ("PersistentVolumeClaim", settings.home_claim) in made
    assert key in made["Secret", secret]["stringData"]
    assert made["Service", mysql.host]["spec"]["ports"][0]["port"] == mysql.port
    (pod,) = made["Deployment", "showtell-server"]["spec"]["template"]["spec"]["containers"]
    assert (
        pod["livenessProbe"]["httpGet"]["path"],
        pod["readinessProbe"]["httpGet"]["path"],
    ) == PROBES
    (token,) = pod["env"]
    assert token["name"] == TOKEN_VARIABLE
    assert token["valueFrom"]["secretKeyRef"]["key"] in made["Secret", secret]["stringData"]
    (server,) = made["StatefulSet", mysql.host]["spec"]["template"]["spec"]["containers"]
    env = {one["name"]: one.get("value") or one["valueFrom"] for one in server["env"]}
    assert (env["MYSQL_DATABASE"], env["MYSQL_USER"]) == (mysql.database, mysql.user)
    assert env["MYSQL_PASSWORD"] == {"secretKeyRef": {"name": secret, "key": key}}


def test_every_pod_of_the_manifests_meets_pod_securitys_restricted_level():
    files = sorted((ROOT / "deploy/kubernetes").glob("*.yaml"))
    specs = [one.get("spec", {}) for file in files for one in yaml.safe_load_all(file.read_text())]
    pods = [spec.get("template", {"spec": spec})["spec"] for spec in specs]
    pods = [pod for pod in pods if "containers" in pod]
    assert len(pods) == 4
    for pod in pods:
        assert pod["securityContext"]["runAsNonRoot"] is True
        assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
        for volume in pod.get("volumes", []):
            assert volume.keys() <= {"name", "persistentVolumeClaim", "emptyDir"}
        for container in pod["containers"]:
            expected = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
            assert container["securityContext"] == expected
