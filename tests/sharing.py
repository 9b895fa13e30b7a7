"""Expensive work that tests share: fixtures, TFX's stock steps, and loaded models.

All of it is real work that is done once. Nothing here invents a result.
"""

import functools
import hashlib
import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import wrapt
from filelock import FileLock

_LARGEST_KEPT_MODEL = 50_000_000  # bytes. Published weights would fill the memory.
_session = None  # the folder that every worker of this session sees
_is_suspended = False


def start(folder):
    global _session
    _session = folder


def session_folder():
    """For `start` in a process that a test launches."""
    return _session


def fixture(name, make):
    """What `make(folder)` returns, as JSON. One worker makes it, and the other waits.

    If SHOWTELL_TEST_FIXTURES names a folder, it is kept there for later sessions too.
    """
    kept = os.environ.get("SHOWTELL_TEST_FIXTURES")
    return _once(Path(kept or _session).absolute() / name, make)


@contextmanager
def suspended():
    """For a test of how TFX's steps are called, or of how a model is loaded."""
    global _is_suspended
    _is_suspended = True
    try:
        yield
    finally:
        _is_suspended = False


def _once(folder, make):
    result = folder.with_name(f"{folder.name}.json")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not result.exists():
            shutil.rmtree(folder, ignore_errors=True)  # left by an attempt that failed
            folder.mkdir()
            result.write_text(json.dumps(make(folder), default=str))
        return json.loads(result.read_text())


def _digest(folder, files):
    digest = hashlib.sha256()
    for file in sorted(files):
        digest.update(f"{file.relative_to(folder)} {file.stat().st_size}".encode())
        digest.update(file.read_bytes())
    return digest.hexdigest()


def _files_in(folder, pattern):
    return [path for path in folder.glob(pattern) if path.is_file()]


def _run_step_once(run, executor, arguments, keywords):
    """StatisticsGen and Transform take a quarter of a small run, and most runs have the same data.

    A later call with the same records and settings gets a copy of what the first one wrote.
    """
    if _is_suspended or not _session:
        return run(*arguments, **keywords)
    inputs, outputs, properties = arguments
    # `outputs` is the home's path, which our driver adds only for TFX's cache key.
    settings = [f"{name}={value}" for name, value in properties.items() if name != "outputs"]
    facts = [run.__module__, sorted(outputs), sorted(settings)]
    for name, (artifact,) in sorted(item for item in inputs.items() if item[1]):
        folder, pattern = Path(artifact.uri), "Split-*/*" if name == "examples" else "**/*"
        facts.append(_digest(folder, _files_in(folder, pattern)))
    artifacts = {name: artifact for name, (artifact,) in outputs.items()}

    def keep(folder):
        run(*arguments, **keywords)
        for name, artifact in artifacts.items():
            shutil.copytree(artifact.uri, folder / name)
        return {name: getattr(each, "split_names", None) for name, each in artifacts.items()}

    kept = _session / "steps" / hashlib.sha256(str(facts).encode()).hexdigest()
    for name, split_names in _once(kept, keep).items():
        shutil.copytree(kept / name, artifacts[name].uri, dirs_exist_ok=True)
        if split_names:
            artifacts[name].split_names = split_names
    return None


@functools.lru_cache(maxsize=8)
def _loaded(digest):
    """A list that is empty, or holds the model whose files have this digest."""
    return []


def _load_model_once(load, instance, arguments, keywords):
    """Loading and first calling a small model takes two seconds, and hundreds of tests do it.

    TensorFlow reads every file but `assets.extra/`, so a damaged or changed model is loaded anew.
    """
    folder = Path(arguments[0])
    if _is_suspended or not (folder / "assets.extra/model_card.json").exists():
        return load(*arguments, **keywords)
    files = [file for file in _files_in(folder, "**/*") if "assets.extra" not in file.parts]
    if sum(file.stat().st_size for file in files) > _LARGEST_KEPT_MODEL:
        return load(*arguments, **keywords)
    models = _loaded(_digest(folder, files))
    if not models:
        models.append(load(*arguments, **keywords))
    return models[0]


@wrapt.when_imported("tfx.components.statistics_gen.executor")
@wrapt.when_imported("tfx.components.transform.executor")
def _share_steps(module):
    wrapt.wrap_function_wrapper(module, "Executor.Do", _run_step_once)


@wrapt.when_imported("tensorflow")
def _share_models(tensorflow):
    wrapt.wrap_function_wrapper(tensorflow.saved_model, "load", _load_model_once)
