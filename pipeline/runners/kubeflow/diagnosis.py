"""Work out why a Kubeflow run is stuck or has failed, from the status of its Argo workflow."""

import base64
import gzip
import json
import re
from typing import Any, NamedTuple

_OTHER_PART = "pipeline"

# Each row has a part of the setup, the messages that point to it, and the advice. The first row
# that matches is used.
_PARTS = (
    (
        "pod security",
        r"violates PodSecurity",
        'Ask the administrator to set defaultSecurityContextRunAsNonRoot to "true" in the '
        "ConfigMap pipeline-install-config, and to restart Kubeflow's API server.",
    ),
    (
        "image",
        r"ErrImage|ImagePull|InvalidImageName|executable file not found|exec format|No such option",
        "Build deploy/Dockerfile from this version of showtell, push it, and set kubeflow.image "
        "to its name. A private registry also needs kubeflow.pull_secrets.",
    ),
    (
        "secret",
        r"secret \S+ not found|couldn't find key",
        "Create the secret in the pods' namespace, with every key that kubeflow.secret_env names "
        "and the key mysql-password.",
    ),
    (
        "volume",
        r"(?i)volume|disk.* is full",
        "Create the claims in kubeflow.home_claim and kubeflow.volumes, as "
        "deploy/kubernetes/volumes.yaml does. The home's claim needs free space, and must be "
        "writable by the image's user, 10001.",
    ),
    (
        "MySQL",
        r"MySQL",
        "Apply deploy/kubernetes/mysql.yaml, and compare kubeflow.mysql and the secret's "
        "mysql-password with that server's database, user and password.",
    ),
    (
        "GPU",
        r"(?i)gpu",
        "Build the image with --build-arg GPU=1, and check that a node offers "
        "kubeflow.gpu.resource and matches kubeflow.gpu.node_selector and tolerations.",
    ),
    (
        "resources",
        r"Unschedulable|OOMKilled|exit code 137|killed|low on resource|exceeded quota|deadline",
        "Change cpu, memory_gb or timeout_minutes under kubeflow.pod or kubeflow.steps, so that "
        "the task has enough and a node can hold it.",
    ),
)
_STARTING = ("", "PodInitializing", "ContainerCreating")
# Waiting cannot fix these, unlike a missing node, which an autoscaler may add.
_PERMANENT = (
    r"ImagePullBackOff|InvalidImageName|CreateContainerConfigError|claim \S+ not found"
    r"|violates PodSecurity"
)


class Problem(NamedTuple):
    """A task's pod that has failed, or that has not started yet."""

    task: str
    pod: str
    message: str
    is_waiting: bool

    @property
    def is_starting(self) -> bool:
        return self.is_waiting and self.message in _STARTING

    @property
    def is_permanent(self) -> bool:
        """Whether the pod will not start until someone changes the setup."""
        return bool(re.search(_PERMANENT, self.message))

    def describe(self) -> str:
        if self.is_starting:
            return f"The task {self.task} is waiting for a volume to mount or its image to arrive."
        state = "cannot start" if self.is_waiting else "failed"
        return f"The task {self.task} {state}: {self.message.rstrip('.')}."

    def diagnose(self) -> tuple[str, str]:
        """Return the part of the setup that is at fault, and what to do about it."""
        for part, signs, advice in _PARTS:
            if re.search(signs, self.describe()):
                return part, advice
        return _OTHER_PART, "The task's log, on the run's page, has the details."

    def with_log(self, log: str) -> "Problem":
        """Replace Kubernetes' message, such as an exit code, by the error in the pod's log."""
        # The task's own error comes first. Kubeflow's launcher names a signal or a missing program.
        found = re.search(
            r"(?m)^Error: (?!exit status)(.*)|((?:signal: |exec: |fork/exec ).*)", log
        )
        return self._replace(message=found[1] or found[2]) if found else self


def find_problems(workflow: dict[str, Any]) -> list[Problem]:
    """Return the tasks whose latest pod has failed or is still pending, earliest first."""
    status = workflow.get("status", {})
    if compressed := status.get("compressedNodes"):  # Argo compresses a large status
        status = {"nodes": json.loads(gzip.decompress(base64.b64decode(compressed)))}
    nodes = (status.get("nodes") or {}).values()
    last_attempts = {}
    for node in sorted(nodes, key=lambda node: node.get("startedAt") or ""):
        if node["type"] == "Pod":
            # For example, RUN(0).root(0).exit-handler-1(0).trainer(0).executor(1) is `trainer`.
            task = re.sub(r"\(\d+\)|\.executor", "", node["name"]).rpartition(".")[2]
            last_attempts[task] = node
    return [
        Problem(
            task,
            pod=f"-{node['templateName']}-".join(node["id"].rsplit("-", 1)),
            message=node.get("message", ""),
            is_waiting=node["phase"] == "Pending",
        )
        for task, node in last_attempts.items()
        if node["phase"] in ("Pending", "Failed", "Error")
    ]
