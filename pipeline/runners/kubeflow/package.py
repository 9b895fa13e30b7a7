"""Compile the pipeline to the YAML package that Kubeflow Pipelines runs."""

import json
import tempfile
from pathlib import Path
from typing import Any

from kfp import compiler, dsl

from captions import progress
from captions.errors import InputError
from pipeline.config.kubeflow import PASSWORD_SECRET, KubeflowSettings
from pipeline.config.loading import flatten
from pipeline.config.settings import HIDDEN, Config
from pipeline.home.folder import Home
from pipeline.home.metadata import PASSWORD_VARIABLE
from pipeline.resolve.model import choose
from pipeline.runners.kubeflow.tasks import CHECK, EXIT, RESULT
from pipeline.runners.webhook import URL_VARIABLE
from trainer.model.family import DataSize

_SECONDS_BETWEEN_ATTEMPTS = 30
_SECRET_VARIABLES = {
    "webhook.url": URL_VARIABLE,
    "mlflow.uri": "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD",
}


def compile_package(
    config: Config, given: Config, home: Home, push: bool = True, scratch: bool = False
) -> str:
    """Compile the pipeline for Kubeflow, and return the package as YAML.

    `given` is `config` without the defaults of the synthetic preset. The package stores `given`,
    because each run's `data` parameter decides whether that preset applies. With `scratch`, the
    tasks use a temporary home inside `home`, for `showtell kubeflow check`.
    """
    if config.machines:
        raise InputError(
            "On Kubeflow the Trainer runs in one pod, so remove the setting `machines`. To train "
            "on several machines, use deploy/kubernetes/train.yaml."
        )
    _refuse_secrets(config)
    _check_paths(config, home)
    from pipeline.runners.launch import Launcher  # TFX takes seconds to import

    settings = config.kubeflow
    steps = Launcher(_likely(config), home, "compiling", push).steps  # the same for every model
    if unknown := [name for name in settings.steps if name not in steps]:
        raise InputError(f"kubeflow.steps has no step {unknown[0]}. Choose {', '.join(steps)}.")
    options = ["--home", str(home.path), "--settings", _as_argument(given)]
    options += [] if push else ["--no-push"]
    if scratch:  # its database is SQLite, so only one pod may run at a time
        options.append("--scratch")
        steps = {name: list(steps)[:index][-1:] for index, name in enumerate(steps)}

    def add(name: str, data: Any) -> dsl.PipelineTask:
        # The placeholder is resolved only where it is the whole value of an input.
        task = _component(name, settings.image, options)(
            run_id=dsl.PIPELINE_JOB_ID_PLACEHOLDER, data=data
        )
        task.set_caching_options(False)  # TFX's own cache notices changed data, Kubeflow's does not
        _give_resources(task, name, settings)
        # Weights that one pod downloads must be there for the next.
        for key, value in {"HF_HUB_CACHE": str(home.path / "model-hub"), **settings.env}.items():
            task.set_env_variable(key, value)
        task.platform_config["kubernetes"] = _kubernetes_fields(name, settings, home)
        return task

    @dsl.pipeline(name=settings.name, description="From photos and captions to a served model.")
    def pipeline(data: str = config.data.path or ""):  # type: ignore[no-untyped-def]
        with dsl.ExitHandler(add(EXIT, data)):
            tasks = {CHECK: add(CHECK, data)}
            for name, upstream in {**steps, RESULT: list(steps)[-1:]}.items():
                tasks[name] = add(name, data).after(*(tasks[one] for one in upstream or [CHECK]))

    _give_time_for_retries(pipeline.pipeline_spec, [*steps, RESULT], settings)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "package.yaml"
        compiler.Compiler().compile(pipeline, str(path))
        return path.read_text(encoding="utf-8")


def _component(name: str, image: str, options: list[str]) -> Any:
    def container(run_id: str, data: str, *more: str) -> dsl.ContainerSpec:
        arguments = [name, "--run-id", run_id, "--data", data, *options, *more]
        return dsl.ContainerSpec(image, ["showtell", "kubeflow", "task"], arguments)

    # KFP reads a return annotation as an output, so these have none.
    def plain(run_id: str, data: str):  # type: ignore[no-untyped-def]
        return container(run_id, data)

    def with_outputs(  # type: ignore[no-untyped-def]
        run_id: str, data: str, scores: dsl.Output[dsl.Metrics], report: dsl.Output[dsl.HTML]
    ):
        return container(run_id, data, "--report", report.path, "--executor-input", "{{$}}")

    function: Any = with_outputs if name == RESULT else plain
    function.__name__ = _task_name(name).replace("-", "_")
    return dsl.container_component(function)


def _task_name(step: str) -> str:
    return "".join(f"-{c}" if c.isupper() else c for c in step).lower().strip("-")


def _give_time_for_retries(spec: Any, steps: list[str], settings: KubeflowSettings) -> None:
    """Set how long after a step's first attempt Argo may still retry the step.

    The SDK's default is an hour, and kfp 2.5 refuses a longer time, so the spec is edited directly.
    """
    tasks = {
        name: task for part in spec.components.values() for name, task in part.dag.tasks.items()
    }
    for step in steps:
        pod = settings.pod_of(step)
        # Each attempt may also wait for a node, which the lease is set to outlast.
        each = (pod.timeout_minutes + settings.lease_minutes) * 60 + _SECONDS_BETWEEN_ATTEMPTS
        if pod.retries:
            policy = tasks[_task_name(step)].retry_policy
            policy.backoff_max_duration.seconds = min((pod.retries + 1) * each, 2**31 - 1)


def _as_argument(config: Config) -> str:
    settings = config.as_set()
    del settings["data"]["path"]  # a parameter of the run
    # Argo would expand {{...}} and Kubernetes $(...), so write those characters as JSON escapes.
    return json.dumps(settings).replace("{{", r"\u007b\u007b").replace("$", r"\u0024")


def _give_resources(task: dsl.PipelineTask, name: str, settings: KubeflowSettings) -> None:
    pod = settings.pod_of(name)
    task.set_cpu_request(f"{round(pod.cpu * 1000)}m").set_memory_request(f"{pod.memory_gb}Gi")
    # A mistake must fail at once, and the exit handler must not send its webhook twice.
    if pod.retries and name not in (CHECK, EXIT):
        task.set_retry(pod.retries, f"{_SECONDS_BETWEEN_ATTEMPTS}s", backoff_factor=1)
    if gpus := settings.gpus_of(name):
        task.set_accelerator_type(settings.gpu.resource).set_accelerator_limit(gpus)


def _kubernetes_fields(name: str, settings: KubeflowSettings, home: Home) -> dict[str, Any]:
    """Return a task's volumes, secrets and node placement, in fields that Kubeflow 2.5 knows.

    A server refuses an unknown field. kfp-kubernetes is not used, because its new versions write
    newer fields and its old versions lack half of these.
    """
    volumes = {settings.home_claim: str(home.path), **settings.volumes}
    secrets = {PASSWORD_VARIABLE: PASSWORD_SECRET, **settings.secret_env}
    fields: dict[str, Any] = {
        "activeDeadlineSeconds": str(settings.pod_of(name).timeout_minutes * 60),
        "imagePullSecret": [{"secretName": secret} for secret in settings.pull_secrets],
        "pvcMount": [{"constant": claim, "mountPath": path} for claim, path in volumes.items()],
        "secretAsEnv": [_secret_as_env(variable, place) for variable, place in secrets.items()],
    }
    gpu = settings.gpu
    if settings.gpus_of(name):
        fields["nodeSelector"] = gpu.node_selector and {"labels": gpu.node_selector}
        fields["tolerations"] = [
            one.model_dump(exclude_none=True)
            | {"operator": "Exists" if one.value is None else "Equal"}
            for one in gpu.tolerations
        ]
    if settings.gpus_of(name) > 1:  # NCCL needs more shared memory than a pod's 64 MB
        fields["emptyDirMounts"] = [
            {"volumeName": "shared-memory", "mountPath": "/dev/shm", "medium": "Memory"}
        ]
    return {field: value for field, value in fields.items() if value}


def _secret_as_env(variable: str, place: str) -> dict[str, Any]:
    secret, key = place.split("/")
    return {"secretName": secret, "keyToEnv": [{"envVar": variable, "secretKey": key}]}


def _refuse_secrets(config: Config) -> None:
    """Refuse a config that holds a secret, since every Kubeflow user can read the package."""
    for key, value in flatten(config.without_secrets()).items():
        if value == HIDDEN:
            variable = _SECRET_VARIABLES.get(key, "it, as an environment variable,")
            raise InputError(
                f"{key} is a secret, and would be readable in the package. Remove the secret, and "
                f"give the pods {variable} through kubeflow.secret_env."
            )


def _check_paths(config: Config, home: Home) -> None:
    settings = config.kubeflow
    mounts = [home.path, *map(Path, settings.volumes.values())]
    if settings.home_claim in settings.volumes or len(set(mounts)) < len(mounts):
        raise InputError(
            "kubeflow.volumes must name each path once. It must not repeat the home's claim "
            "(kubeflow.home_claim) or the home's path (--home), which are mounted already."
        )
    for path in (config.data.path, config.data.pseudo_labels):
        if path and "://" not in path and not any(map(Path(path).is_relative_to, mounts)):
            progress.warn(f"The pods may not find {path}: no kubeflow.volumes entry mounts it.")
    likely = _likely(config)
    if needed := likely.family.on_the_hub(likely.model, likely.encoder):
        progress.warn(
            f"The first run will download the weights of {needed[0]}. For pods without internet, "
            f"put them on a volume with `showtell download {needed[0]} DIR`, and set {needed[1]}."
        )


def _likely(config: Config) -> Config:
    """Return the config with the model that a run will probably choose. No data is read."""
    return config.for_model(choose(config, None, DataSize(), config.kubeflow).model)
