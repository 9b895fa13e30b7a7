"""Real servers on loopback. scripts/install_test_services.sh installs them."""

import getpass
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests import needs

MYSQL_PASSWORD = "p4ss 'w0rd' of-the-test"
S3_KEY, S3_SECRET = "reader", "s3cret-of-the-test"


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for one in sockets:
            one.bind(("127.0.0.1", 0))
        return [one.getsockname()[1] for one in sockets]


@contextmanager
def serving(command, port, log):
    """Runs a server for the length of the block, which starts once the port answers."""
    with log.open("wb") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, cwd=log.parent)
    try:
        deadline = time.monotonic() + 300
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
            time.sleep(0.1)
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
        process.kill()
        process.wait()


@contextmanager
def mysql(folder):
    """Yields the port. The user `showtell` may make any database."""
    (port,) = free_ports(1)
    command = [needs.program("mysqld"), "--no-defaults", f"--user={getpass.getuser()}"]
    command += [f"--datadir={folder / 'data'}", "--mysql-native-password=ON", "--skip-log-bin"]
    command += ["--innodb-flush-log-at-trx-commit=0", "--performance-schema=OFF"]
    subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True)
    password = MYSQL_PASSWORD.replace("'", "''")
    (folder / "init.sql").write_text(
        f"CREATE USER showtell IDENTIFIED WITH mysql_native_password BY '{password}';\n"
        "GRANT ALL ON *.* TO showtell;\n"
    )
    command += ["--bind-address=127.0.0.1", f"--port={port}", "--mysqlx=OFF", "--socket=socket"]
    with serving([*command, f"--init-file={folder / 'init.sql'}"], port, folder / "log"):
        yield port


@contextmanager
def seaweedfs(folder):
    """Yields the address of its S3 endpoint."""
    keys = [{"accessKey": S3_KEY, "secretKey": S3_SECRET}]
    identity = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.{kind}" for part in parts for kind in ("port", "port.grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [needs.program("weed"), "server", "-dir=.", "-s3", "-s3.config=s3.json"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1"]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-volume.minFreeSpace=0"]
    command += ["-master.volumeSizeLimitMB=16", "-volume.max=100"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with serving(command, ports["s3.port"], folder / "log"):
        yield f"http://127.0.0.1:{ports['s3.port']}"


@contextmanager
def dask(port, folder):
    """A scheduler and two worker processes, as docs/clusters.md starts them."""
    program = str(Path(sys.executable).with_name("dask"))
    quiet = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    workers = [program, "worker", f"tcp://127.0.0.1:{port}", "--nworkers=2", "--nthreads=1"]
    workers += ["--memory-limit=0", *quiet]
    with (
        serving([program, "scheduler", f"--port={port}", *quiet], port, folder / "scheduler.log"),
        (folder / "workers.log").open("wb") as log,
        subprocess.Popen(workers, stdout=log, stderr=log, start_new_session=True) as nannies,
    ):
        try:
            yield
        finally:
            os.killpg(nannies.pid, signal.SIGKILL)


@contextmanager
def mlflow(folder):
    """Yields the URL of a tracking server that sends no telemetry and downloads nothing."""
    (port,) = free_ports(1)
    command = ["env", "-u", "PYTHONPATH", "MLFLOW_DISABLE_TELEMETRY=true"]
    command += ["MLFLOW_MODEL_CATALOG_URI=", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false"]
    command += [needs.program("mlflow-full"), "server", "--backend-store-uri=sqlite:///mlflow.db"]
    command += ["--host=127.0.0.1", f"--port={port}", "--workers=1"]
    with serving(command, port, folder / "log"):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def gcs(folder):
    """Yields the address of an emulator of Google Cloud Storage."""
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--in-memory"]
    with serving([*command, "--host=127.0.0.1", f"--port={port}"], port, folder / "log"):
        yield f"http://127.0.0.1:{port}"
