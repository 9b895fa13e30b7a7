"""The settings in the `kubeflow` section of the config."""

from typing import Annotated, Literal

from pydantic import Field

from captions.section import Section

PASSWORD_SECRET = "showtell/mysql-password"  # unless `secret_env` names another place

_NAME = r"[a-z0-9]([-.a-z0-9]*[a-z0-9])?"
Name = Annotated[str, Field(pattern=f"^{_NAME}$", max_length=253)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
SecretKey = Annotated[str, Field(pattern=rf"^{_NAME}/[-._A-Za-z0-9]+$")]
GpuStep = Literal["ImageEncoder", "Trainer", "Calibrator", "Evaluator"]


class MysqlSettings(Section):
    """The MySQL server that holds the pipeline's metadata. Kubeflow's database is not used."""

    host: str = Field(default="showtell-mysql", min_length=1)
    """The host name of the MySQL server, as the pods reach it."""
    port: int = Field(default=3306, ge=1, le=65535)
    """The port of the MySQL server."""
    database: str = Field(default="showtell", pattern=r"^\w{1,64}$")
    """The name of the database. Each home needs a separate database."""
    user: str = Field(default="showtell", min_length=1)
    """The MySQL user, with `mysql_native_password`. The secret `showtell` has its password."""


class PodSettings(Section):
    """The resources, time limit and retries of a task's pod."""

    cpu: float = Field(default=2, ge=0.01, le=1024)
    """The CPU cores that the pod requests."""
    memory_gb: int = Field(default=4, ge=1, le=16384)
    """The memory that the pod requests, in GiB."""
    timeout_minutes: int = Field(default=24 * 60, ge=1, le=365 * 24 * 60)
    """How long one attempt may run before Kubernetes stops it."""
    retries: int = Field(default=2, ge=0, le=100)
    """How many times Kubeflow may retry a step. A retry continues from the saved work."""

    @property
    def memory_bytes(self) -> int:
        return self.memory_gb * 2**30


class Toleration(Section):
    """A Kubernetes toleration."""

    key: str | None = None
    """The key of the taint to tolerate. If unset, any key matches."""
    value: str | None = None
    """The value of the taint to tolerate. If unset, any value matches."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The effect of the taint to tolerate. If unset, any effect matches."""


class GpuSettings(Section):
    """Which steps get GPUs, and on which nodes those steps run."""

    count: Literal[0, 1, 2, 4, 8, 16] = 0
    """The number of GPUs for the Trainer. If above 0, each other step in `steps` gets one."""
    resource: str = Field(default="nvidia.com/gpu", min_length=1)
    """The Kubernetes resource name of a GPU."""
    steps: tuple[GpuStep, ...] = ("ImageEncoder", "Trainer", "Calibrator", "Evaluator")
    """The steps that get GPUs. Leave out those whose Beam jobs run elsewhere."""
    node_selector: dict[str, str] = Field(default_factory=dict)
    """The labels that a node must have to run a GPU step."""
    tolerations: tuple[Toleration, ...] = ()
    """The node taints that the GPU steps tolerate."""


class KubeflowSettings(Section):
    """How the steps run on Kubeflow Pipelines."""

    name: str = Field(default="showtell", pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", max_length=50)
    """The name of the pipeline, its experiment and its recurring run."""
    image: str = Field(default="showtell:latest", pattern=r"^\S+$")
    """The image that every task runs. `--image` sets it too."""
    namespace: Name | None = None
    """Your namespace on a multi-user installation. `--namespace` sets it too."""
    service_account: Name | None = None
    """The pods' service account. If unset, the installation's default is used."""
    pull_secrets: tuple[Name, ...] = ()
    """The Kubernetes secrets that hold the login for pulling the image."""
    home_claim: Name = "showtell-home"
    """The PersistentVolumeClaim that holds the home. The pods mount it at `--home`."""
    volumes: dict[Name, Annotated[str, Field(pattern="^/.")]] = Field(default_factory=dict)
    """More PersistentVolumeClaims, each with its mount path: {showtell-data: /data}."""
    env: dict[Variable, str] = Field(default_factory=dict)
    """Environment variables for every task. The compiled pipeline holds them as plain text."""
    secret_env: dict[Variable, SecretKey] = Field(default_factory=dict)
    """Environment variables to read from Kubernetes secrets, as {VARIABLE: SECRET/KEY}."""
    mysql: MysqlSettings = Field(default_factory=MysqlSettings)
    """The MySQL server that holds the pipeline's metadata."""
    pod: PodSettings = Field(default_factory=PodSettings)
    """The resources, time limit and retries of every task."""
    steps: dict[str, PodSettings] = Field(default_factory=dict)
    """Overrides of `kubeflow.pod` for individual steps, such as {Trainer: {memory_gb: 32}}."""
    gpu: GpuSettings = Field(default_factory=GpuSettings)
    """Which steps get GPUs, and on which nodes those steps run."""
    lease_minutes: int = Field(default=60, ge=1, le=7 * 24 * 60)
    """How long a run keeps the home locked while its next pod waits to start."""

    def pod_of(self, task: str) -> PodSettings:
        changes = self.steps.get(task, PodSettings()).model_dump(exclude_unset=True)
        return self.pod.model_copy(update=changes)

    def gpus_of(self, task: str) -> int:
        if task not in self.gpu.steps:
            return 0
        return self.gpu.count if task == "Trainer" else min(self.gpu.count, 1)
