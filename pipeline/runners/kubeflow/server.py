"""A client that starts, watches and schedules runs on a Kubeflow Pipelines server."""

import hashlib
import io
import json
import os
import re
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import kfp
import requests
import urllib3
from kfp_server_api import ApiException

from captions import progress
from captions.errors import InputError, ShowtellError
from pipeline.config.kubeflow import KubeflowSettings
from pipeline.runners.kubeflow.cron import Cron
from pipeline.runners.kubeflow.diagnosis import Problem, find_problems

SECONDS_TO_ANSWER = 20
SECONDS_BETWEEN_POLLS = 10.0
POLLS_THAT_MAY_FAIL = 30  # in a row, so that waiting outlasts a restart of the server

_FINAL_STATES = ("SUCCEEDED", "FAILED", "CANCELED", "SKIPPED")


class KubeflowServer:
    def __init__(
        self, host: str, settings: KubeflowSettings, token: str | None, cookie: str | None
    ) -> None:
        """Connect to the server. Raises if it cannot be reached or refuses the login."""
        if not re.fullmatch(r"https?://[^\s@?#]+", host):
            raise InputError(
                "--host takes an address such as https://HOST/pipeline, with no login."
            )
        self._host, self._settings = host.rstrip("/"), settings
        token, cookie = (secret and secret.strip() for secret in (token, cookie))
        # The HTTP library would also refuse such a value, but its error would show the secret.
        if not re.fullmatch(r"[ -~]*", f"{token}{cookie}"):
            raise InputError(
                "The token or cookie has a line break or a character beyond ASCII. Check --token "
                "and --cookie."
            )
        login = {"Authorization": token and f"Bearer {token}", "Cookie": cookie}
        self._login = {name: value for name, value in login.items() if value}
        self._namespace = self._greet()
        proxies = requests.utils.get_environ_proxies(host)
        with self._asking("connect"):
            self._client = kfp.Client(
                self._host,
                existing_token=token,
                cookies=cookie,
                proxy=requests.utils.select_proxy(host, proxies),
                ssl_ca_cert=os.environ.get("REQUESTS_CA_BUNDLE"),
                **({"namespace": self._namespace} if self._namespace else {}),
            )

    def submit(self, package: str) -> str:
        target = self._target(package)
        name = f"{self._settings.name} {datetime.now(timezone.utc):%Y-%m-%d %H:%M:%S}"
        with self._asking("start the run"):
            return self._client.run_pipeline(job_name=name, **target).run_id

    def address_of(self, run_id: str) -> str:
        return f"{self._host}/#/runs/details/{run_id}"

    def wait(self, run_id: str, patience: float | None = None) -> tuple[str, Problem | None]:
        """Wait for a run to end. Return its state and, unless it succeeded, its first pod problem.

        With `patience`, terminate the run when a pod can never start, or has not started after that
        many seconds.
        """
        waiting_since: dict[str, float] = {}
        said = set()
        while (state := self._state(run_id)) not in _FINAL_STATES:
            waiting = [one for one in self._problems(run_id) if one.is_waiting or one.is_permanent]
            news = [problem.describe() for problem in waiting if not problem.is_starting]
            for line in [f"The run is {(state or 'pending').lower()}.", *news]:
                if line not in said:
                    said.add(line)
                    progress.say(line)
            for problem in waiting if patience is not None else ():
                since = waiting_since.setdefault(problem.pod, time.monotonic())
                if problem.is_permanent or time.monotonic() - since >= (patience or 0):
                    with self._asking("terminate the run"):
                        self._client.terminate_run(run_id)
                    return "CANCELED", problem
            time.sleep(SECONDS_BETWEEN_POLLS)
        first = next(iter(self._problems(run_id)), None) if state == "FAILED" else None
        return state, first and first.with_log(self._log(run_id, first.pod))

    def _state(self, run_id: str) -> str:
        failures = 0
        while True:
            try:
                with self._asking("report on the run"):
                    return self._client.get_run(run_id).state
            except ShowtellError as error:
                failures += 1
                if isinstance(error, InputError) or failures > POLLS_THAT_MAY_FAIL:
                    raise ShowtellError(f"{error} The run itself was not stopped.") from error
            time.sleep(SECONDS_BETWEEN_POLLS)

    def _problems(self, run_id: str) -> list[Problem]:
        """Return the run's failed or waiting pods, or none if the server lacks the v1 API."""
        with suppress(requests.RequestException, ValueError, KeyError):
            runtime = self._call("GET", f"v1beta1/runs/{run_id}").json()["pipeline_runtime"]
            return find_problems(json.loads(runtime["workflow_manifest"]))
        return []

    def _log(self, run_id: str, pod: str) -> str:
        with suppress(requests.RequestException):
            return self._call("GET", f"v1alpha1/runs/{run_id}/nodes/{pod}/log").text
        return ""

    def schedule(self, package: str, cron: Cron) -> str:
        """Schedule the package, replacing any recurring run of the same name. Return the new id.

        The API cannot change a recurring run. The new one is created before the old ones are
        deleted, so that a failure never leaves the pipeline without a schedule.
        """
        target, old = self._target(package), self._recurring_runs()
        try:
            with self._asking("create the recurring run"):
                new = self._client.create_recurring_run(
                    job_name=self._settings.name,
                    cron_expression=cron.for_kubeflow,
                    no_catchup=True,
                    max_concurrency=1,
                    **target,
                )
            self._delete(old)
        except (ShowtellError, KeyboardInterrupt):
            # A failed call may still have taken effect. Keep one recurring run, preferably an old.
            with suppress(ShowtellError):
                self._delete(sorted(self._recurring_runs(), key=lambda one: one not in old)[1:])
            raise
        return new.recurring_run_id

    def unschedule(self) -> list[str]:
        """Delete every recurring run with the name in `kubeflow.name`, and return their ids."""
        found = self._recurring_runs()
        self._delete(found)
        return found

    def _call(self, method: str, path: str) -> requests.Response:
        """Call the API without kfp's client, which has no timeout and follows login redirects."""
        url = f"{self._host}/apis/{path}"
        return requests.request(
            method, url, headers=self._login, timeout=SECONDS_TO_ANSWER, allow_redirects=False
        )

    def _greet(self) -> str | None:
        """Check that the server accepts the login, and return the namespace to use, if any."""
        with self._asking("answer"):
            response = self._call("GET", "v2beta1/healthz")
        if response.is_redirect or response.status_code in (401, 403):
            raise self._refused(response.status_code)
        try:
            response.raise_for_status()
            multi_user = response.json().get("multi_user")
        except (requests.RequestException, AttributeError):
            raise ShowtellError(
                f"{self._host} does not answer as Kubeflow Pipelines 2 does (status "
                f"{response.status_code}). In a full Kubeflow, the address ends with /pipeline."
            ) from None
        namespace = self._settings.namespace
        if multi_user and not namespace:
            raise InputError(f"{self._host} is multi-user. Name your namespace with --namespace.")
        if namespace and not multi_user:
            progress.warn(f"{self._host} is single-user, so it ignores the namespace {namespace}.")
        return namespace if multi_user else None

    def _target(self, package: str) -> dict[str, Any]:
        client, name, namespace = self._client, self._settings.name, self._namespace
        version_name = f"{name}-{hashlib.sha256(package.encode()).hexdigest()[:12]}"
        with tempfile.TemporaryDirectory() as folder, self._asking("accept the package"):
            path = str(Path(folder) / f"{name}.yaml")
            Path(path).write_text(package, encoding="utf-8")
            found = client.list_pipelines(filter=_named(name), namespace=namespace).pipelines
            pipeline = found[0] if found else client.upload_pipeline(path, name, None, namespace)
            pipeline_id = pipeline.pipeline_id
            versions = client.list_pipeline_versions(pipeline_id, filter=_named(version_name))
            version = next(iter(versions.pipeline_versions or []), None)
            version = version or client.upload_pipeline_version(path, version_name, pipeline_id)
        with self._asking("create the experiment"):
            experiment = client.create_experiment(name, namespace=namespace)
        return {
            "experiment_id": experiment.experiment_id,
            "pipeline_id": pipeline_id,
            "version_id": version.pipeline_version_id,
            "service_account": self._settings.service_account,
        }

    def _recurring_runs(self) -> list[str]:
        ids, token = [], ""
        while True:
            with self._asking("list the recurring runs"):
                page = self._client.list_recurring_runs(
                    page_token=token, namespace=self._namespace, filter=_named(self._settings.name)
                )
            ids += [one.recurring_run_id for one in page.recurring_runs or []]
            if not (token := page.next_page_token):
                return ids

    def _delete(self, ids: list[str]) -> None:
        for one in ids:
            with self._asking(f"delete the recurring run {one}"):
                # By default Kubernetes also deletes a run in progress, without its exit task.
                path = f"v2beta1/recurringruns/{one}?propagation_policy=ORPHAN"
                if (response := self._call("DELETE", path)).status_code != 200:
                    error = ApiException(response.status_code, response.reason)
                    error.body = response.text
                    raise error

    @contextmanager
    def _asking(self, to: str) -> Iterator[None]:
        """Turn kfp's errors into readable ones. `to` names the action, such as "start the run"."""
        try:
            with redirect_stdout(io.StringIO()), warnings.catch_warnings():
                warnings.simplefilter("ignore", FutureWarning)
                yield
        except ApiException as error:
            if error.status in (401, 403):
                raise self._refused(error.status) from None
            raise ShowtellError(f"{self._host} did not {to}: {_reason(error)}.") from None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            cause: BaseException = error
            while inner := cause.__cause__ or cause.__context__:
                cause = inner
            reason = getattr(cause, "strerror", None) or cause
            raise ShowtellError(f"{self._host} cannot be reached: {reason}.") from None

    def _refused(self, status: int) -> InputError:
        return InputError(
            f"{self._host} refused the login (status {status}). Give a current --token or "
            "--cookie, of a user who may use the namespace."
        )


def _named(name: str) -> str:
    equals = {"operation": "EQUALS", "key": "display_name", "stringValue": name}
    return json.dumps({"predicates": [equals]})


def _reason(error: ApiException) -> str:
    with suppress(ValueError, TypeError, KeyError):
        body = json.loads(error.body)
        return str(body.get("message") or body["error_message"]).strip().rstrip(".")[:500]
    return f"status {error.status}, {error.reason}"
