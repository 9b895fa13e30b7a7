import json
import os
import subprocess
import sys

import pytest

from captions.storage.files import HOME_MARKER
from pipeline.home.folder import FORMAT_VERSION
from showtell import cli
from tests.needs import ROOT
from tests.runs import showtell, showtell_process

HEAVY = ("tensorflow", "keras", "tfx", "apache_beam", "kfp")


def test_quick_commands_import_nothing_heavy(scenes, tmp_path):
    results = tmp_path / "results.json"
    results.write_text(json.dumps([{"image_id": "scene-000001", "caption": "a red circle"}]))
    commands = [
        ["--help"],
        ["run", "--set", "train.epocs=1"],
        ["run", "--data", "absent", "--home", str(tmp_path / "home")],
        ["check", str(scenes)],
        ["score", str(results), "--references", str(scenes)],
    ]
    script = (
        "import sys; from showtell import cli;"
        f"print([cli.invoke(c) for c in {commands}], [m for m in {HEAVY} if m in sys.modules])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "[0, 2, 2, 0, 0] []"
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize(
    "arguments, says",
    [
        (["run", "--config", "nope"], "flickr8k"),
        (["run", "--data", ""], "empty"),
        (["run", "--data", "ftp://127.0.0.1/photos"], "s3://"),
        (["run", "--set", "validation.schema_file=absent"], "no such file"),
        (
            ["run", "--set", "encoder.name=resnet50", "--set", "encoder.weights=."],
            "encoder.weights",
        ),
        (["run", "--bogus"], "--bogus"),
        (["history"], "not a showtell home"),
        (["status", "--max-age", "soon"], "7d"),
    ],
)
def test_a_mistake_gets_a_sentence_and_status_2(arguments, says, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = showtell(*arguments, "--json")
    assert outcome.status == 2
    assert says in outcome.err and says in outcome.json["error"]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("command", ["run", "history", "status", "rollback", "prune", "compare"])
def test_a_newer_home_is_refused_untouched(command, tmp_path):
    (tmp_path / HOME_MARKER).write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    outcome = showtell(command, "--home", tmp_path)
    assert (outcome.status, "Upgrade showtell" in outcome.err) == (2, True)
    assert os.listdir(tmp_path) == [HOME_MARKER]


def test_someone_elses_folders_do_not_become_a_home(tmp_path):
    (tmp_path / "checkpoints/mine").mkdir(parents=True)
    outcome = showtell("run", "--home", tmp_path)
    assert (outcome.status, "already holds checkpoints" in outcome.err) == (2, True)


def test_check_counts_and_lists(scenes):
    found = showtell("check", scenes, "--json").json
    assert found["splits"]["train"] == {"images": 280, "captions": 1400}
    assert "| train | 280 " in showtell("check", scenes).out


@pytest.mark.parametrize("model, is_shown", [("scratch", True), ("smolvlm-256m", False)])
def test_check_shows_a_vocabulary_only_for_a_model_that_has_one(scenes, model, is_shown):
    outcome = showtell("check", scenes, "--set", f"model.name={model}")
    assert outcome.status == 0 and ("Vocabulary" in outcome.out) == is_shown


def test_every_command_and_option_has_help():
    commands = [cli.showtell]
    for command in commands:
        commands += [each for each in getattr(command, "commands", {}).values() if not each.hidden]
        assert command.help, command.name
        for option in command.params:
            assert option.param_type_name == "argument" or option.help, (command.name, option.name)


def test_init_suggests_a_command_that_a_shell_can_run(tmp_path):
    file = tmp_path / "my settings.yaml"
    assert showtell("init", file).out.endswith(f"showtell run --config '{file}'\n")


def test_init_does_not_overwrite(tmp_path):
    file = tmp_path / "showtell.yaml"
    assert showtell("init", file).status == 0
    file.write_text("mine")
    assert (showtell("init", file).status, file.read_text()) == (2, "mine")


@pytest.mark.parametrize(
    "typed, offered",
    [
        ("ro", "rollback"),
        ("run --config fl", "flickr8k-best flickr8k"),
        ("run --set gate.min_g", "gate.min_gain="),
    ],
)
def test_the_shell_completes(typed, offered):
    words = {"COMP_WORDS": f"showtell {typed}", "COMP_CWORD": str(len(typed.split()))}
    outcome = showtell_process(env=os.environ | words | {"_SHOWTELL_COMPLETE": "bash_complete"})
    assert outcome.out.split() == [f"plain,{word}" for word in offered.split()]


def test_beam_runner_is_run():
    command = [sys.executable, ROOT / "beam_runner.py", "--set", "train.epocs=1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "train.epochs" in done.stderr) == (2, True)
