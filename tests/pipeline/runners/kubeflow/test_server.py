"""`submit` and `schedule`, through the real kfp.Client."""

import base64
import gzip
import json
import threading
from datetime import datetime, timedelta, timezone

import pytest

from pipeline.runners.kubeflow import server
from showtell.commands import kubeflow as commands
from tests.pipeline.runners.kubeflow.api import Api
from tests.pipeline.runners.kubeflow.services import free_ports
from tests.runs import showtell

NIGHTLY = ("schedule", "--cron", "0 2 * * *")


@pytest.fixture(scope="module")
def compiled():
    return {}


@pytest.fixture(autouse=True)
def _alone(monkeypatch, tmp_path, compiled):
    """No waiting, none of the user's own kfp settings, and each config compiled once."""
    monkeypatch.setattr(server, "SECONDS_BETWEEN_POLLS", 0)
    monkeypatch.setattr(server.kfp.Client, "_LOCAL_KFP_CONTEXT", str(tmp_path / "context.json"))
    real = commands._Request.compile

    def once(request):
        key = request._config.model_dump_json()
        return compiled.get(key) or compiled.setdefault(key, real(request))

    monkeypatch.setattr(commands._Request, "compile", once)


@pytest.fixture
def api():
    with Api() as api:
        threading.Thread(target=api.serve_forever, args=[0.01], daemon=True).start()
        yield api
        api.shutdown()


def kubeflow(api, *arguments):
    return showtell("kubeflow", *arguments, "--host", api.url, "--json")


def package_of(api, job):
    return api.packages[job["pipeline_version_reference"]["pipeline_version_id"]]


def scheduled(api):
    return [one for one in api.stored["recurringRuns"] if one["display_name"] == "showtell"]


def test_submit_starts_a_run_of_the_package_and_prints_its_address(api):
    arguments = ["--image", "images.example/showtell:1", "--set", "kubeflow.service_account=runner"]
    outcome = showtell("kubeflow", "submit", "--host", api.url + "/", *arguments)
    (run,) = api.stored["runs"]
    assert (outcome.status, outcome.out) == (0, f"{api.url}/#/runs/details/{run['run_id']}\n")
    assert run["service_account"] == "runner"
    assert package_of(api, run).container("trainer")["image"] == "images.example/showtell:1"


def test_only_a_changed_package_is_a_new_version(api):
    for arguments in ([], [], ["--set", "train.epochs=3"]):
        assert kubeflow(api, "submit", *arguments).status == 0
    first, same, changed = (package_of(api, run) for run in api.stored["runs"])
    assert first is same is not changed
    assert len(api.stored["pipelines"]) == len(api.stored["experiments"]) == 1


@pytest.mark.parametrize(("state", "status"), [("SUCCEEDED", 0), ("FAILED", 1), ("CANCELED", 1)])
def test_waiting_outlasts_an_outage_and_ends_with_the_runs_status(api, state, status):
    api.states = ["PENDING", 503, 503, "RUNNING", state]
    outcome = kubeflow(api, "submit", "--wait")
    assert (outcome.status, outcome.json["state"], api.states) == (status, state, [])


@pytest.mark.parametrize("answers", [[401], [503] * (server.POLLS_THAT_MAY_FAIL + 1)])
def test_waiting_gives_up_on_an_expired_login_or_a_long_outage(api, answers):
    api.states = ["RUNNING", *answers]
    outcome = kubeflow(api, "submit", "--wait")
    assert (outcome.status, api.states) == (1, [])
    assert outcome.json["error"].endswith("The run itself was not stopped.")


@pytest.mark.parametrize(
    ("option", "header", "value"),
    [("--token", "Authorization", "Bearer a=b"), ("--cookie", "Cookie", "a=b")],
)
def test_a_multi_user_installation_needs_a_login_and_a_namespace(api, option, header, value):
    api.login = (header, value)
    for arguments, sentence in [
        (["--namespace", "team"], "refused the login"),
        (["--namespace", "team", option, "a=stale"], "refused the login"),
        (["--namespace", "team", option, "a=stale\nb"], "line break"),
        (["--namespace", "others", option, "a=b"], "refused the login (status 403)"),
        ([option, "a=b"], "--namespace"),
    ]:
        outcome = kubeflow(api, "submit", *arguments)
        assert outcome.status == 2 and sentence in outcome.err and "stale" not in outcome.err
    for command in (["submit"], NIGHTLY, NIGHTLY):
        assert kubeflow(api, *command, "--namespace", "team", option, "a=b").status == 0
    made = api.stored["pipelines"] + api.stored["runs"] + scheduled(api)
    assert [one["namespace"] for one in made] == ["team"] * 3


def test_a_token_may_come_from_the_environment(api, monkeypatch):
    api.login = ("Authorization", "Bearer abc")
    monkeypatch.setenv("SHOWTELL_KUBEFLOW_TOKEN", "abc\n")
    assert kubeflow(api, "submit", "--namespace", "team").status == 0


def test_a_wrong_host_gets_a_sentence(api):
    for host, status, sentence in [
        (f"http://127.0.0.1:{free_ports(1)[0]}", 1, "cannot be reached: Connection refused."),
        (api.url.removesuffix("/pipeline"), 1, "the address ends with /pipeline."),
        ("", 2, "with no login."),
        (api.url.replace("//", "//me:secret@"), 2, "with no login."),
    ]:
        outcome = showtell("kubeflow", "submit", "--host", host)
        assert outcome.status == status and outcome.err.endswith(f"{sentence}\n")


def test_schedule_sends_six_fields_and_prints_three_firings(api):
    firings = [datetime.fromisoformat(time) for time in kubeflow(api, *NIGHTLY).json["next"]]
    (job,) = scheduled(api)
    assert job["trigger"]["cron_schedule"]["cron"] == "0 0 2 * * *"
    assert (job["mode"], job["no_catchup"], int(job["max_concurrency"])) == ("ENABLE", True, 1)
    assert [time - firings[0] for time in firings] == [timedelta(days) for days in range(3)]
    assert firings[0].hour == 2 and firings[0] - datetime.now(timezone.utc) <= timedelta(1)


def test_one_recurring_run_is_left_of_several_pages_and_others_stay(api):
    for number in range(50):
        name = "showtell" if number % 2 else "showtell-other"
        api.add("recurringRuns", display_name=name, namespace=None)
    made = kubeflow(api, *NIGHTLY).json["recurring_run_id"]
    assert [one["recurring_run_id"] for one in scheduled(api)] == [made]
    assert kubeflow(api, "schedule", "--remove").json == {"removed": [made]}
    assert kubeflow(api, "schedule", "--remove").json == {"removed": []}
    assert len(api.stored["recurringRuns"]) == 25


def test_replacing_or_removing_a_schedule_does_not_kill_its_run_in_progress(api):
    for arguments in (NIGHTLY, NIGHTLY, ("schedule", "--remove")):
        assert kubeflow(api, *arguments).status == 0
    assert (scheduled(api), api.stopped) == ([], [])


@pytest.mark.parametrize("when", ["before", "after"])
def test_one_recurring_run_is_left_whichever_call_fails(api, when):
    kubeflow(api, *NIGHTLY)
    api.calls.clear()
    kubeflow(api, *NIGHTLY)
    assert api.calls[-2] == "POST recurringruns" and api.calls[-1].startswith("DELETE")
    for failing in range(api.calls.index("GET pipelines"), len(api.calls)):
        api.calls.clear()
        api.fails = lambda call, n=failing: when if len(api.calls) == n + 1 else None
        outcome = kubeflow(api, *NIGHTLY)
        assert (outcome.status, len(scheduled(api))) == (1, 1), api.calls
        assert api.url in outcome.json["error"]


def test_a_repeat_tidies_up_after_a_server_that_went_away_halfway(api):
    kubeflow(api, *NIGHTLY)
    api.fails = lambda call: "before" if call.startswith("DELETE") else None
    assert "The database is away" in kubeflow(api, *NIGHTLY).json["error"]
    api.fails = lambda call: None
    assert (kubeflow(api, *NIGHTLY).status, len(scheduled(api))) == (0, 1)


@pytest.mark.parametrize("arguments", [[], ["--cron", "@daily", "--remove"], ["--cron", "2 am"]])
def test_a_mistaken_schedule_is_refused_before_any_call(api, arguments):
    assert (kubeflow(api, "schedule", *arguments).status, api.calls) == (2, [])


def workflow(*attempts):
    """An Argo workflow's status, with a pod for each (task, phase, message), in that order."""
    nodes = [
        {
            "id": f"run-abc-{number}",
            "name": f"run-abc(0).root(0).exit-handler-1(0).{task}(0).executor({number})",
            "type": "Pod",
            "templateName": "system-container-impl",
            "startedAt": f"2027-01-02T10:00:0{number}Z",
            "phase": phase,
            "message": message,
        }
        for number, (task, phase, message) in enumerate(attempts)
    ]
    group = {"id": "run-abc", "name": "run-abc(0)", "type": "DAG", "phase": "Failed"}
    return {"status": {"nodes": {node["id"]: node for node in [group, *reversed(nodes)]}}}


EXITED = "main: Error (exit code 1)"
NO_NODE = "Unschedulable: 0/1 nodes are available: "


def test_waiting_ends_with_the_error_of_the_first_task_that_failed_for_good(api):
    api.states = ["FAILED"]
    api.workflow = workflow(
        ("transform", "Error", "pod deleted"),
        ("transform", "Succeeded", ""),
        ("trainer", "Failed", EXITED),
        ("exit", "Failed", EXITED),
    )
    log = "Error: Trainer failed. No luck.\nF0102 failed to execute\nError: exit status 1\n"
    api.logs["run-abc-system-container-impl-2"] = log
    outcome = showtell("kubeflow", "submit", "--wait", "--host", api.url)
    assert outcome.out.endswith("The task trainer failed: Trainer failed. No luck.\n")


def test_waiting_says_once_why_a_pod_cannot_start_and_leaves_the_run_alone(api, capfd):
    api.states = ["RUNNING", "RUNNING", "SUCCEEDED"]
    api.workflow = workflow(("check", "Pending", "ImagePullBackOff: Back-off pulling image"))
    outcome = kubeflow(api, "submit", "--wait")
    assert capfd.readouterr().err.count("The task check cannot start: ImagePullBackOff") == 1
    assert (outcome.status, api.stopped) == (0, [])


@pytest.mark.parametrize(
    ("message", "part", "at_once"),
    [
        ('ImagePullBackOff: Back-off pulling image "showtell:gpu"', "image", True),
        ('CreateContainerConfigError: secret "showtell" not found', "secret", True),
        (NO_NODE + 'persistentvolumeclaim "showtell-home" not found.', "volume", True),
        (NO_NODE + "pod has unbound immediate PersistentVolumeClaims.", "volume", False),
        ("PodInitializing", "volume", False),
        (NO_NODE + "1 Insufficient nvidia.com/gpu.", "GPU", False),
        (NO_NODE + "1 Insufficient memory.", "resources", False),
    ],
)
def test_check_terminates_a_run_that_cannot_start_and_names_the_part(api, message, part, at_once):
    api.workflow = workflow(("check", "Pending", message))
    api.states = ["RUNNING", "SUCCEEDED"]
    assert kubeflow(api, "check").json["ok"] is not at_once  # an autoscaler may add a node
    api.states = ["RUNNING"]
    outcome = kubeflow(api, "check", "--start-minutes", "0")
    assert (outcome.status, outcome.json["part"]) == (1, part)
    assert api.stopped[-1] == outcome.json["run_id"]


@pytest.mark.parametrize(
    ("message", "log", "part"),
    [
        (EXITED, "Error: The metadata in MySQL at db:3306 cannot be used: no login", "MySQL"),
        (EXITED, "Error: User 10001 cannot write to the volume home at /showtell", "volume"),
        (EXITED, "Error: Trainer failed. A GPU was asked for, and TensorFlow sees none.", "GPU"),
        (EXITED, "Error: No such option: --scratch", "image"),
        (EXITED, 'F0102 exec: "showtell": executable file not found in $PATH', "image"),
        ("main: OOMKilled (exit code 137)", "", "resources"),
        (EXITED, "F0102 failed to execute component: signal: killed", "resources"),
        (EXITED, "Error: Something new.", "pipeline"),
    ],
)
def test_check_names_the_part_that_failed(api, message, log, part):
    api.states, api.workflow = ["FAILED"], workflow(("check", "Failed", message))
    api.logs["run-abc-system-container-impl-0"] = f"{log}\nError: exit status 1\n"
    outcome = kubeflow(api, "check")
    assert (outcome.status, outcome.json["part"], api.stopped) == (1, part, [])


def test_check_stops_argos_hundreds_of_retries_of_a_forbidden_pod(api):
    forbidden = 'pods "x" is forbidden: violates PodSecurity "restricted:latest"'
    nodes = json.dumps(workflow(("check", "Error", forbidden))["status"]["nodes"])
    compressed = base64.b64encode(gzip.compress(nodes.encode())).decode()
    api.states, api.workflow = ["RUNNING"], {"status": {"compressedNodes": compressed}}
    outcome = kubeflow(api, "check")
    assert (outcome.json["part"], api.stopped) == ("pod security", [outcome.json["run_id"]])


def test_check_fails_on_a_server_that_gives_no_cause(api):
    api.states = ["FAILED"]
    outcome = kubeflow(api, "check")
    assert (outcome.status, outcome.json["cause"]) == (1, "The run ended as FAILED.")
