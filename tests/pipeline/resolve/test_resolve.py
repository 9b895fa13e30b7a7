"""One config for every runner, what a home remembers, and the commands that showtell suggests."""

import csv
import json
import shlex

import pytest

from captions.errors import InputError
from captions.synthetic import write_scenes
from pipeline.config import command, loading
from pipeline.config.settings import CROSSOVER
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata
from pipeline.resolve import pinned, remembered, resolve
from pipeline.runners import preflight
from pipeline.runners.kubeflow import package, tasks
from tests.runs import showtell
from trainer.decoders.family import Scratch
from trainer.hardware import machine
from trainer.registry import LARGER, PRETRAINED, SCRATCH

JOB = {"confidence.precision": 0.8, "model.prompt": "Name the shoe.", "data.test_share": 0.0}


def write_table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_data(folder, photos):
    """Five captions for each photo. `resolve` opens no photo, so they are empty files."""
    folder.mkdir()
    for number in range(photos):
        (folder / f"{number}.jpg").write_bytes(b"-")
    rows = [
        {"image": f"{number}.jpg", "caption": f"shoe {number} in view {view}"}
        for number in range(photos)
        for view in range(5)
    ]
    return write_table(folder / "captions.csv", rows)


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("few") / "data", 300)


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("many") / "data", CROSSOVER // 4)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: 8e9)
    made = Home(tmp_path / "home")
    made.create()
    return made


def run_with(home, data, settings, preset=None):
    """Leaves the home with what such a run would make it remember."""
    resolved = resolve(loading.load(preset, data, settings), home)
    home.write_marker(**resolved.to_remember)
    return resolved


@pytest.mark.parametrize("data, remembers", [("few", {}), ("few", JOB), ("many", JOB), (None, JOB)])
def test_every_pod_has_the_config_of_a_local_run(
    request, monkeypatch, home, few, tiny_smolvlm, data, remembers
):
    path = request.getfixturevalue(data) if data else None
    run_with(home, few, remembers)
    given = {"model.weights": str(tiny_smolvlm)} if data == "few" else {}
    given |= {"gate.min_gain": 0.0, "beam.direct_num_workers": 2}
    # There is no MySQL here, and the encoder's weights would be downloaded.
    monkeypatch.setattr(Home, "create", lambda *_: None)
    monkeypatch.setattr(machine, "free_memory", lambda: 64e9)
    monkeypatch.setattr(preflight.synthetic, "write_scenes", lambda *_: None)
    locate, tiny = Scratch.locate, loading.load().encoder
    monkeypatch.setattr(Scratch, "locate", lambda f, model, _, grid: locate(f, model, tiny, grid))
    local = preflight.check(loading.load(None, path, given), home).resolved.config

    def pod(task):
        settings = package._as_argument(loading.load(None, path or "/", given))
        return tasks.prepare(task, "run-1", str(path or ""), str(home.path), settings, True, print)

    pod(tasks.CHECK).check()
    run_with(home, few, {"confidence.precision": 0.5})  # later changes do not reach this run
    in_pod = pod("Trainer").resolved()
    assert in_pod.model_dump() == local.model_dump()
    assert loading.flatten(in_pod.as_set()) == loading.flatten(local.as_set())
    assert Metadata(home).run("run-1").config == local.without_secrets()
    assert (in_pod.gate.metric, in_pod.gate.min_gain) == (None, 0)
    assert in_pod.confidence.precision == (0.8 if remembers else 0.9)
    if data == "many":
        assert (in_pod.model.name, in_pod.decoder.name) == (SCRATCH, "attention")
        assert [phase.kind for phase in in_pod.train.phases] == ["self_critical"]
    elif data == "few":
        assert in_pod.train.epochs == 2
        assert (in_pod.model.prompt == JOB["model.prompt"]) == bool(remembers)


def test_the_stored_config_has_no_secrets():
    secrets = {"webhook.url": "https://example.com/s3cret", "beam.s3_secret_access_key": "s3cret"}
    config = loading.load("paper", "photos", secrets | {"beam.direct_num_workers": 2})
    assert "s3cret" not in json.dumps(config.as_set())
    assert config.as_set()["beam"] == {"direct_num_workers": 2}


def test_a_home_remembers_its_job_but_no_experiment_and_says_so(home, few, said):
    run_with(home, few, JOB | {"train.epochs": 1, "data.eval_share": 0.2})
    run_with(home, few, {"model.name": SCRATCH})  # it reads no prompt, and forgets none
    assert "model.prompt" not in said()
    config = run_with(Home(home.path), few, {}).config
    assert JOB.items() <= command.settings_of(config).items()
    assert (config.train.epochs, config.data.eval_share) == (2, 0.2)
    assert "Reused from this home's earlier runs: --set confidence.precision=0.8" in said()

    run_with(home, few, {"confidence.precision": 0.9, "data.eval_share": None})
    config = run_with(home, few, {}).config
    assert (config.confidence.precision, config.data.eval_share) == (0.9, None)


def test_a_remembered_share_that_does_not_fit_is_named(home, few):
    run_with(home, few, {"data.test_share": 0.5})
    with pytest.raises(InputError, match="remembered data.test_share=0.5"):
        run_with(home, few, {"data.eval_share": 0.6})


def test_no_preset_sets_what_a_home_remembers():
    """If one did, it would count as given, and win over the home."""
    for preset in loading.PRESETS:
        keys = loading.flatten(loading.load(preset, "photos").as_set()).keys() - {"data.path"}
        assert not [key for key in keys if key.startswith(("data.", "confidence.", "model.prompt"))]


@pytest.mark.parametrize(
    "data, settings",
    [
        ("few", {}),
        ("few", {"train.epochs": 3}),  # the model's default, which this much data would lower
        ("many", {"decoder.name": "show_and_tell"}),
        ("many", {"train.phases": []}),
    ],
)
def test_a_command_repeats_its_run_whatever_the_home_has_remembered_since(
    request, home, data, settings
):
    path = request.getfixturevalue(data)
    first = run_with(home, path, settings)
    run_with(home, path, JOB | {"data.eval_share": 0.2, "model.name": PRETRAINED})
    preset, rest = command.shortest(first.config)
    line = command.line(settings=pinned(rest, preset, first.config, home, first.size))
    again = run_with(home, path, loading.parse_overrides(shlex.split(line)[2::2]), preset)
    assert again.config.without_secrets() == first.config.without_secrets()


def test_config_shows_where_each_value_came_from_and_writes_nothing(home, few, tmp_path):
    run_with(home, few, JOB)
    file = tmp_path / "mine.yaml"
    file.write_text("train: {seed: 4, patience: 2}\nwebhook: {url: 'https://example.com/s3cret'}")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    options = ["--data", few, "--config", file, "--set", "train.seed=5", "--no-push"]
    shown = showtell("config", *options, "--home", home.path, "--json").json
    expected = {
        "data.path": (str(few), "--data"),
        "train.seed": (5, "--set"),
        "train.patience": (2, f"file {file}"),
        "webhook.url": ("(hidden)", f"file {file}"),
        "confidence.precision": (0.8, "remembered by the home"),
        "train.epochs": (2, "the data's size"),
        "train.batch_size": (8, f"default for {PRETRAINED}"),
        "search.max_length": (None, "default"),
    }
    assert {key: (shown[key]["value"], shown[key]["origin"]) for key in expected} == expected
    assert "which is under 30,000" in shown["model.name"]["origin"]
    rows = [row.split() for row in showtell("config", "--home", tmp_path / "new").out.splitlines()]
    assert ["encoder.name", '"tiny"', "preset", "synthetic"] in rows
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


@pytest.fixture
def shop(tmp_path):
    """A home that has read a table with unusual columns."""
    write_scenes(tmp_path / "scenes", 6)
    (tmp_path / "scenes/metadata.jsonl").unlink()

    def table(name, **columns):
        rows = [
            {"image": f"scenes/scene-{n:06}.jpg"} | {k: f"{v} {n}" for k, v in columns.items()}
            for n in range(6)
        ]
        return write_table(tmp_path / name, rows)

    home, first = Home(tmp_path / "home"), table("may.csv", title="a red shoe", brand="Puma")
    home.create()
    given = {
        "caption_column": "title",
        "context": ["brand"],
        "facts": ["brand"],
        "join_lines": True,
    }
    config = loading.load(None, first, {f"data.{name}": value for name, value in given.items()})
    home.write_marker(**remembered.after(config.for_model(PRETRAINED), home, True))

    def recalled(data=first, **settings):
        config = remembered.with_reading(loading.load(None, data, settings), Home(home.path))
        return config.data.model_dump(exclude_defaults=True, exclude={"path"})

    return table, recalled, given


def test_a_home_reads_its_data_as_before_and_says_so(shop, tmp_path, said):
    _, recalled, given = shop
    assert recalled() == given
    assert "Reused from this home's earlier runs" in said() and "caption_column=title" in said()
    found = showtell("check", tmp_path / "may.csv", "--home", tmp_path / "home", "--json").json
    assert found["samples"][0]["captions"][0].startswith("a red shoe")
    assert "context" not in recalled(**{"data.context": []})
    assert "context" not in recalled(**{"model.name": "scratch"})


def test_remembered_columns_break_no_other_data(shop, said):
    table, recalled, _ = shop
    assert recalled(table("june.csv", title="a blue boot")) == {"caption_column": "title"}
    assert "not reused" in said() and json.dumps(["brand"]) in said()
    labels = {"context": ["brand"], "facts": ["brand"]}
    assert recalled(table("july.csv", caption="a blue boot", brand="Nike")) == labels


@pytest.mark.parametrize(
    ("cluster", "node_memory", "expected"),
    [
        ({}, 256e9, PRETRAINED),
        ({"steps": {"Trainer": {"cpu": 8, "memory_gb": 16}}}, 4e9, LARGER),
        ({"pod": {"memory_gb": 16}, "gpu": {"count": 1}}, 4e9, LARGER),
    ],
)
def test_on_kubeflow_the_models_size_follows_the_trainers_request_and_not_the_node(
    monkeypatch, home, few, cluster, node_memory, expected
):
    monkeypatch.setattr(machine, "memory", lambda: node_memory)
    monkeypatch.setattr(machine, "cores", lambda: 64)
    config = loading.load(None, few, {"kubeflow": cluster})
    assert resolve(config, home, on_kubeflow=True).config.model.name == expected
    assert package._likely(config).model.name == expected


def test_on_kubeflow_a_small_request_is_a_warning_and_the_checks_node_is_ignored(
    monkeypatch, home, few, tiny_smolvlm, said
):
    monkeypatch.setattr(machine, "free_memory", lambda: 1)
    for memory_gb in (64, 1):
        assert "may be evicted" not in said()
        given = {"model.weights": str(tiny_smolvlm), "kubeflow.pod.memory_gb": memory_gb}
        preflight.check(loading.load(None, few, given), home, on_kubeflow=True)
    assert "may be evicted" in said()
