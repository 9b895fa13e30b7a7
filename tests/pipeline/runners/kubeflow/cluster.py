"""Reads a compiled package as Kubeflow does, and runs its tasks on this machine."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import yaml

from tests import runs


def compile_package(folder, *arguments):
    outcome = runs.showtell("kubeflow", "compile", "--output", folder / "package.yaml", *arguments)
    assert outcome.status == 0, outcome.err
    return Package((folder / "package.yaml").read_text())


class Package:
    def __init__(self, text):
        self.text = text
        self.spec, platform = yaml.load_all(text, yaml.CSafeLoader)
        self._pods = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
        root = self.spec["root"]["dag"]["tasks"]
        (self._group,) = (root[name] for name in root["exit"]["dependentTasks"])
        self.guarded = self._component(self._group)["dag"]["tasks"]
        self.tasks = self.guarded | {"exit": root["exit"]}

    def _component(self, task):
        return self.spec["components"][task["componentRef"]["name"]]

    def container(self, name):
        label = self._component(self.tasks[name])["executorLabel"]
        return self.spec["deploymentSpec"]["executors"][label]["container"]

    def pod(self, name):
        return self._pods[self._component(self.tasks[name])["executorLabel"]]

    def upstream(self, name):
        return self.tasks[name].get("dependentTasks", [])

    def command(self, name, run_id, outputs, **parameters):
        """The command line, with those placeholders resolved that Kubeflow resolves."""
        declared = self.spec["root"]["inputDefinitions"]["parameters"]
        values = {key: about["defaultValue"] for key, about in declared.items()} | parameters
        for task in [self._group] * (name != "exit") + [self.tasks[name]]:
            values = {
                key: values[given["componentInputParameter"]]
                if "componentInputParameter" in given
                else {"{{$.pipeline_job_uuid}}": run_id}[given["runtimeValue"]["constant"]]
                for key, given in task["inputs"]["parameters"].items()
            }
        known = {f"{{{{$.inputs.parameters['{key}']}}}}": value for key, value in values.items()}
        made = self._component(self.tasks[name]).get("outputDefinitions", {}).get("artifacts", {})
        known |= {f"{{{{$.outputs.artifacts['{key}'].path}}}}": str(outputs / key) for key in made}
        known["{{$}}"] = json.dumps({"outputs": {"outputFile": str(outputs / "output.json")}})
        container = self.container(name)
        return [
            re.sub(r"\{\{.*?\}\}", lambda match: known[match[0]], part)
            for part in container["command"] + container["args"]
        ]


class Run:
    """One run of a package. `secrets` maps SECRET/KEY to a value."""

    def __init__(self, package, run_id, secrets, folder, **parameters):
        self.package, self.id, self.secrets, self._parameters = package, run_id, secrets, parameters
        self.outputs = folder / run_id
        self.pods = {}

    def _prepare(self, name):
        env = {one["name"]: one["value"] for one in self.package.container(name)["env"]}
        for secret in self.package.pod(name)["secretAsEnv"]:
            for one in secret["keyToEnv"]:
                env[one["envVar"]] = self.secrets[f"{secret['secretName']}/{one['secretKey']}"]
        return self.package.command(name, self.id, self.outputs, **self._parameters), env

    def start(self, name):
        command, env = self._prepare(name)
        path = f"{Path(runs.SHOWTELL).parent}{os.pathsep}{os.environ['PATH']}"
        return subprocess.Popen(
            command,
            env=os.environ | env | {"PATH": path},
            cwd="/",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def in_a_process(self, name):
        process = self.start(name)
        log = process.communicate()[0]
        self.pods[name] = runs.Outcome(process.returncode, "", log)
        return self.pods[name]

    def here(self, name):
        """The same command line in this process, which saves importing TFX again."""
        command, env = self._prepare(name)
        with mock.patch.dict(os.environ, env):
            self.pods[name] = runs.showtell(*command[1:])
        return self.pods[name]

    def walk(self, processes=()):
        """Every task whose upstream tasks succeeded, and then the exit handler.

        The tasks in `processes` get one each, side by side if they are ready together.
        """
        while ready := self._ready():
            with ThreadPoolExecutor() as pool:
                list(pool.map(self.in_a_process, [name for name in ready if name in processes]))
            list(map(self.here, [name for name in ready if name not in processes]))
        (self.in_a_process if "exit" in processes else self.here)("exit")
        return self

    def up_to(self, name):
        """Only the tasks that this one waits for."""
        for task in self.package.upstream(name):
            if task not in self.pods:
                assert self.up_to(task).here(task).status == 0, self.failed
        return self

    def _ready(self):
        done = {name for name, pod in self.pods.items() if pod.status == 0}
        waiting = [name for name in self.package.guarded if name not in self.pods]
        return [name for name in waiting if done.issuperset(self.package.upstream(name))]

    @property
    def failed(self):
        return {name: pod.err[-2000:] for name, pod in self.pods.items() if pod.status}

    @property
    def metrics(self):
        answer = json.loads((self.outputs / "output.json").read_text())
        return answer["artifacts"]["scores"]["artifacts"][0]["metadata"]
