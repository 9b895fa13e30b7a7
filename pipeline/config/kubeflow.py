"""The `kubeflow` section of the config."""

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
    """The MySQL that holds the pipeline's metadata. Kubeflow's own is not used."""

    host: str = Field(default="showtell-mysql", min_length=1)
    """Its host, as the pods reach it."""
    port: int = Field(default=3306, ge=1, le=65535)
    """Its port."""
    database: str = Field(default="showtell", pattern=r"^\w{1,64}$")
    """The database. Each home needs its own."""
    user: str = Field(default="showtell", min_length=1)
    """A user who logs in with `mysql_native_password`, and the secret showtell/mysql-password."""


class PodSettings(Section):
    """What a task's pod is given."""

    cpu: float = Field(default=2, ge=0.01, le=1024)
    """Cores requested."""
    memory_gb: int = Field(default=4, ge=1, le=16384)
    """Memory requested, in GiB."""
    timeout_minutes: int = Field(default=24 * 60, ge=1, le=365 * 24 * 60)
    """When one attempt is stopped."""
    retries: int = Field(default=2, ge=0, le=100)
    """Further attempts after a failure or a kill. Each carries on from what the last one stored."""


class Toleration(Section):
    """A Kubernetes toleration."""

    key: str | None = None
    """The taint's key. Unset, any."""
    value: str | None = None
    """The taint's value. Unset, any."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The taint's effect. Unset, any."""


class GpuSettings(Section):
    """GPUs, and the nodes that have them."""

    count: Literal[0, 1, 2, 4, 8, 16] = 0
    """GPUs for the Trainer. Above 0, each other step in `steps` gets one."""
    resource: str = Field(default="nvidia.com/gpu", min_length=1)
    """The name by which Kubernetes knows them."""
    steps: tuple[GpuStep, ...] = ("ImageEncoder", "Trainer", "Calibrator", "Evaluator")
    """The steps that get GPUs. Leave out those whose Beam jobs run elsewhere."""
    node_selector: dict[str, str] = Field(default_factory=dict)
    """Labels that those steps' nodes must have."""
    tolerations: tuple[Toleration, ...] = ()
    """Taints that those steps accept."""


class KubeflowSettings(Section):
    """How the steps run on Kubeflow Pipelines."""

    name: str = Field(default="showtell", pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", max_length=50)
    """The name of the pipeline, its experiment and its recurring run."""
    image: str = Field(default="showtell:latest", pattern=r"^\S+$")
    """The image that every task runs. `--image` sets it too."""
    namespace: Name | None = None
    """Your namespace on a multi-user installation. `--namespace` sets it too."""
    service_account: Name | None = None
    """The pods' service account. Unset, the installation's default."""
    pull_secrets: tuple[Name, ...] = ()
    """Secrets with which the image is pulled."""
    home_claim: Name = "showtell-home"
    """The volume claim that is mounted at `--home`."""
    volumes: dict[Name, Annotated[str, Field(pattern="^/.")]] = Field(default_factory=dict)
    """Further claims, for data and weights, and where each is mounted: {showtell-data: /data}."""
    env: dict[Variable, str] = Field(default_factory=dict)
    """Environment variables for every task. These are written into the package."""
    secret_env: dict[Variable, SecretKey] = Field(default_factory=dict)
    """Variables taken from secrets, as SECRET/KEY: {SHOWTELL_WEBHOOK_URL: showtell/webhook-url}."""
    mysql: MysqlSettings = Field(default_factory=MysqlSettings)
    """The metadata store."""
    pod: PodSettings = Field(default_factory=PodSettings)
    """What every task is given."""
    steps: dict[str, PodSettings] = Field(default_factory=dict)
    """Changes to `pod` for single steps: {Trainer: {memory_gb: 32}}."""
    gpu: GpuSettings = Field(default_factory=GpuSettings)
    """GPUs."""
    lease_minutes: int = Field(default=60, ge=1, le=7 * 24 * 60)
    """How long a run holds the home with no pod running: above the longest wait for a node."""

    def pod_of(self, task: str) -> PodSettings:
        changes = self.steps.get(task, PodSettings()).model_dump(exclude_unset=True)
        return self.pod.model_copy(update=changes)

    def gpus_of(self, task: str) -> int:
        if task not in self.gpu.steps:
            return 0
        return self.gpu.count if task == "Trainer" else min(self.gpu.count, 1)
