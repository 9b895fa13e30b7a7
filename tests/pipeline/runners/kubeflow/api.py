"""A stand-in for the Kubeflow Pipelines API that behaves as version 2.17.0 was seen to."""

import email
import json
import re
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.pipeline.runners.kubeflow.cluster import Package

PAGE = 10
_IDS = {
    "pipelines": "pipeline_id",
    "pipeline_versions": "pipeline_version_id",
    "experiments": "experiment_id",
    "runs": "run_id",
    "recurringRuns": "recurring_run_id",
}


class Refusal(Exception):
    pass


def _require(condition, status, message):
    if not condition:
        raise Refusal(status, message)


class Api(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/pipeline"
        self.stored = {kind: [] for kind in _IDS}
        self.packages = {}
        self.login = None  # a header and its value; with one, the installation has many users
        self.states = ["SUCCEEDED"]  # of a run, at each look; a number is a status to fail with
        self.workflow = None  # of every run; None is a server without version 1 of the API
        self.logs = {}  # by pod
        self.stopped = []  # the runs that were terminated, and the schedules whose runs were
        self.calls = []
        self.fails = lambda call: None  # returns "before" or "after", to fail a call

    def add(self, kind, **fields):
        self.stored[kind].append({**fields, _IDS[kind]: str(uuid.uuid4())})
        return self.stored[kind][-1]

    def _get(self, kind, wanted):
        found = [one for one in self.stored[kind] if one[_IDS[kind]] == wanted]
        _require(found, 404, f"{wanted} is not among the {kind}")
        return found[0]

    def _namespace(self, given, needed=True):
        if self.login:
            _require(given or not needed, 400, "A namespace is needed in multi-user mode")
            _require(given in ("team", None), 403, "Not a member")
        else:
            _require(not given, 400, "There are no namespaces in single-user mode")
        return given

    def _add_unique(self, kind, **fields):
        taken = any(fields.items() <= one.items() for one in self.stored[kind])
        _require(not taken, 409, f"The name {fields['display_name']} already exists")
        return self.add(kind, **fields)

    def _list(self, kind, query, **scope):
        for test in json.loads(query.get("filter", "{}")).get("predicates", []):
            _require(test["operation"] in (1, "EQUALS"), 400, "Unknown operation")
            scope[test["key"]] = test["stringValue"]
        found = [one for one in self.stored[kind] if scope.items() <= one.items()]
        start = int(query.get("page_token", 0))
        end = start + min(PAGE, int(query.get("page_size", PAGE)))
        # Empty fields are left out, as in any protobuf's JSON.
        page = {kind: found[start:end], "next_page_token": end < len(found) and str(end)}
        return {key: value for key, value in page.items() if value}

    def _add_version(self, pipeline_id, name, package):
        self._get("pipelines", pipeline_id)
        version = self._add_unique("pipeline_versions", display_name=name, pipeline_id=pipeline_id)
        self.packages[version["pipeline_version_id"]] = Package(package)
        return version

    def _add_job(self, kind, body):
        experiment = self._get("experiments", body.get("experiment_id"))
        reference = body.get("pipeline_version_reference", {})
        version = self._get("pipeline_versions", reference.get("pipeline_version_id"))
        _require(version["pipeline_id"] == reference["pipeline_id"], 400, "Another's version")
        return self.add(kind, **body, namespace=experiment["namespace"])

    def answer(self, call, query, body):
        namespace = query.get("namespace")
        match call.replace(" ", "/").split("/"):
            case ["GET", "healthz"]:
                return {"multi_user": bool(self.login)}
            case ["GET", "pipelines"]:
                return self._list("pipelines", query, namespace=self._namespace(namespace, False))
            case ["POST", "pipelines", "upload"]:
                name, namespace = query["name"], self._namespace(namespace, False)
                pipeline = self._add_unique("pipelines", display_name=name, namespace=namespace)
                self._add_version(pipeline["pipeline_id"], name, body)
                return pipeline
            case ["GET", "pipelines", pipeline_id, "versions"]:
                return self._list("pipeline_versions", query, pipeline_id=pipeline_id)
            case ["POST", "pipelines", "upload_version"]:
                return self._add_version(query["pipelineid"], query["name"], body)
            case ["GET", "experiments"]:
                return self._list("experiments", query, namespace=self._namespace(namespace))
            case ["POST", "experiments"]:
                name, namespace = body["display_name"], body.get("namespace") or None
                self._namespace(namespace)
                return self._add_unique("experiments", display_name=name, namespace=namespace)
            case ["POST", "runs"]:
                return self._add_job("runs", body)
            case ["GET", "runs", run_id]:
                state = self.states.pop(0)
                _require(isinstance(state, str), state, "Not now")
                return self._get("runs", run_id) | {"state": state}
            case ["POST", "runs", action] if action.endswith(":terminate"):
                self.stopped.append(action.removesuffix(":terminate"))
                return {}
            case ["GET", "", "pipeline", "apis", "v1beta1", "runs", _] if self.workflow:
                return {"pipeline_runtime": {"workflow_manifest": json.dumps(self.workflow)}}
            case ["GET", "", "pipeline", "apis", "v1alpha1", "runs", _, "nodes", pod, "log"]:
                return self.logs.get(pod, "")
            case ["GET", "recurringruns"]:
                return self._list("recurringRuns", query, namespace=self._namespace(namespace))
            case ["POST", "recurringruns"]:
                # Five fields pass too, and are read from the seconds on.
                fields = body["trigger"]["cron_schedule"]["cron"].split()
                _require(len(fields) in (5, 6) and "7" not in "".join(fields[5:]), 400, "Bad cron")
                _require(1 <= int(body["max_concurrency"]) <= 10, 400, "Bad max_concurrency")
                return self._add_job("recurringRuns", body)
            case ["DELETE", "recurringruns", one]:
                self.stored["recurringRuns"].remove(self._get("recurringRuns", one))
                self.stopped += [one] * (query.get("propagation_policy") != "ORPHAN")
                return {}
        raise Refusal(404, "Not Found")


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        api, address = self.server, urlsplit(self.path)
        call = f"{self.command} {re.sub('^/pipeline/apis/v2beta1/', '', address.path)}"
        api.calls.append(call)
        body, failure = self._body(), api.fails(call)
        try:
            if api.login:
                # A gateway sends a browser without a session to its login page.
                header, value = api.login
                _require(self.headers[header] == value, 302 if header == "Cookie" else 401, "Who?")
            _require(failure != "before", 500, "The database is away")
            status, answer = 200, api.answer(call, dict(parse_qsl(address.query)), body)
            _require(failure != "after", 504, "The gateway gave up")
        except Refusal as refusal:
            status, answer = refusal.args[0], {"message": refusal.args[1]}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        if status == 302:
            self.send_header("Location", "/login")
        self.end_headers()
        self.wfile.write((answer if isinstance(answer, str) else json.dumps(answer)).encode())

    do_GET = do_POST = do_DELETE = _serve

    def _body(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        kind = self.headers.get("Content-Type", "")
        if not kind.startswith("multipart/"):
            return json.loads(raw or "{}")
        form = email.message_from_bytes(f"Content-Type: {kind}\r\n\r\n".encode() + raw)
        (file,) = form.get_payload()
        assert file.get_filename().endswith(".yaml")
        return file.get_payload(decode=True).decode()

    def log_message(self, *_):
        pass
