"""Standalone Flink and Spark clusters, each with two workers in network namespaces of their own.

Use these only inside `needs.only_loopback()`: they add a bridge to the caller's namespace, and
their servers listen on every interface. scripts/install_test_engines.sh installs the programs.
"""

import json
import os
import signal
import subprocess
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests import needs

# A range that is reserved for examples. No route leads out of it.
HOSTS = {"master": "192.0.2.1", "worker1": "192.0.2.11", "worker2": "192.0.2.12"}
WORKERS = ("worker1", "worker2")
# These JVMs live for a minute, so optimising their code would cost more than it saves.
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"


def installed():
    needs.program("java")
    if not (folder := os.environ.get("SHOWTELL_TEST_ENGINES")):
        needs.unavailable(
            "set SHOWTELL_TEST_ENGINES to what scripts/install_test_engines.sh prints"
        )
    return Path(folder)


def _shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def make_network(folder):
    """Makes this namespace the host `master`, on a bridge that the workers will join."""
    (folder / "hosts").write_text(
        "".join(f"{at} {name}\n" for name, at in (HOSTS | {"localhost": "127.0.0.1"}).items())
    )
    # With a hosts file of its own, Java asks no name server.
    os.environ["JAVA_TOOL_OPTIONS"] = f"-Djdk.net.hosts.file={folder / 'hosts'} {QUICK_JVM}"
    os.environ["SPARK_LOCAL_IP"] = HOSTS["master"]
    _shell(f"ip link add lan type bridge; ip addr add {HOSTS['master']}/24 dev lan")
    _shell("ip link set lan up")


@contextmanager
def _running(command, log, environment):
    with log.open("wb") as file:
        options = {"stdin": subprocess.PIPE, "stdout": file, "stderr": file, "cwd": log.parent}
        process = subprocess.Popen(
            command, env=os.environ | environment, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):  # a test may have killed it
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def _worker(name, command, folder, environment):
    """Runs the command on a new host. Its processes share one process group, and know its name."""
    address, link = HOSTS[name], f"to-{name}"
    join = f"read _; hostname localhost; ip addr add {address}/24 dev eth0; ip link set eth0 up"
    host = ["unshare", "--net", "--uts", "sh", "-ec", f'{join}; ip link set lo up; exec "$@"', "sh"]
    environment = environment | {"SPARK_LOCAL_IP": address, "TEST_HOST": name}
    with _running([*host, *command], folder / f"{name}.log", environment) as process:
        ours = os.readlink("/proc/self/ns/net")
        wait_for(lambda: os.readlink(f"/proc/{process.pid}/ns/net") != ours)
        # The link of an earlier worker with this name may not be gone yet.
        subprocess.run(["ip", "link", "delete", link], capture_output=True, check=False)
        _shell(f"ip link add {link} type veth peer name eth0 netns {process.pid}")
        _shell(f"ip link set {link} master lan up")
        process.stdin.write(b"\n")
        process.stdin.close()
        yield process


def wait_for(condition):
    deadline = time.monotonic() + 600
    while True:
        with suppress(OSError, ValueError):
            if condition():
                return
        assert time.monotonic() < deadline, "the cluster did not start: see its logs"
        time.sleep(0.5)


def ask(port, path):
    with urllib.request.urlopen(f"http://{HOSTS['master']}:{port}/{path}", timeout=60) as response:
        return json.load(response)


class Cluster(ExitStack):
    """`options` is the whole `beam` section for it. `start_workers` also replaces dead ones."""

    def __init__(self, folder):
        super().__init__()
        folder.mkdir()
        self.folder, self.workers, self.environment = folder, {}, {}

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(self)
            log = self.folder / "master.log"
            self._master = self.enter_context(_running(self.master(), log, self.environment))
            self.start_workers()
            on_failure.pop_all()
        return self

    def start_workers(self):
        for name in WORKERS:
            if name not in self.workers or self.workers[name].poll() is not None:
                started = _worker(name, self.worker(name), self.folder, self.environment)
                self.workers[name] = self.enter_context(started)

        def is_ready():
            servers = [self._master, *self.workers.values()]
            assert all(each.poll() is None for each in servers), f"see the logs in {self.folder}"
            return self.ready() == len(WORKERS)

        wait_for(is_ready)


class Flink(Cluster):
    options = {"runner": "FlinkRunner", "flink_master": f"{HOSTS['master']}:8081"}

    def _script(self, name, *settings):
        self.environment |= dict.fromkeys(["FLINK_LOG_DIR", "FLINK_PID_DIR"], str(self.folder))
        settings += (f"jobmanager.rpc.address={HOSTS['master']}", f"io.tmp.dirs={self.folder}")
        script = installed() / "pyflink/bin" / name
        return ["bash", script, "start-foreground", *(part for s in settings for part in ("-D", s))]

    def master(self):
        open_to_workers = ("jobmanager.bind-host=0.0.0.0", "rest.bind-address=0.0.0.0")
        return self._script("jobmanager.sh", *open_to_workers, f"web.tmpdir={self.folder}")

    def worker(self, name):
        address = f"taskmanager.host={HOSTS[name]}"
        return self._script("taskmanager.sh", address, "taskmanager.bind-host=0.0.0.0")

    def ready(self):
        return ask(8081, "overview")["slots-total"]


class Spark(Cluster):
    options = {"runner": "SparkRunner", "spark_master_url": f"spark://{HOSTS['master']}:7077"}

    def _class(self, name, *arguments):
        home = installed() / "pyspark"
        self.environment |= {"SPARK_HOME": str(home), "SPARK_LOCAL_DIRS": str(self.folder)}
        return ["bash", home / "bin/spark-class", f"org.apache.spark.deploy.{name}", *arguments]

    def master(self):
        return self._class("master.Master", "--host", HOSTS["master"])

    def worker(self, name):
        arguments = ["--host", HOSTS[name], "--cores", "1", "--work-dir", self.folder / name]
        return self._class("worker.Worker", *arguments, self.options["spark_master_url"])

    def ready(self):
        return ask(8080, "json/")["aliveworkers"]
