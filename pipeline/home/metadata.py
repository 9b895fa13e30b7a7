"""This module reads and writes a home's runs in ML Metadata, without importing TensorFlow."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import ml_metadata as mlmd
from google.protobuf.message import DecodeError
from ml_metadata import errors, proto

from captions.errors import InputError, ShowtellError
from captions.storage import checksums
from pipeline.config import command
from pipeline.home.folder import Home

PASSWORD_VARIABLE = "SHOWTELL_MYSQL_PASSWORD"

MANIFEST = "manifest"  # the property of an artifact that lists its files' checksums

TUNED = "tuned"  # the outcome of `showtell tune`

_OUR_TYPE = "showtell_run"  # the context type that holds a run's config and result
_TFX_TYPE = "pipeline_run"  # the context type, with the same run name, that holds TFX's executions
# ML Metadata reports the same error for an unreachable server and for a refused login.
_NO_CONNECTION = (
    f"the server is out of reach, or refused the login. Check {PASSWORD_VARIABLE}, and that the "
    "user logs in with mysql_native_password."
)
RESTORE_HINT = "The next `showtell run` restores the database, and keeps the models and features."
_STATES = {proto.Execution.COMPLETE: "ran", proto.Execution.CACHED: "cached"}


@dataclass(frozen=True)
class Run:
    id: str
    started: datetime
    config: dict[str, Any]
    result: dict[str, Any] | None  # what `showtell run --json` printed; None until it ends
    ended: datetime | None
    error: str | None  # the error message of the step that failed, if any
    resolved: dict[str, Any] | None = None  # the settings to remember and the expected times

    @property
    def finished(self) -> bool:
        """Whether the run got as far as accepting or rejecting a model."""
        return bool(self.result and "error" not in self.result and self.result["outcome"] != TUNED)


@dataclass(frozen=True)
class StepRun:
    state: str  # ran, cached or failed
    seconds: float
    outputs: dict[str, Path]
    manifests: dict[str, str] = field(default_factory=dict, repr=False)  # by output, as JSON

    def damage(self, output: str) -> str | None:
        """Describe how a step's output differs from its checksums, or return None."""
        manifest = self.manifests.get(output)
        return damage(self.outputs[output], manifest) if manifest else None


def damage(folder: Path, manifest: str, quick: bool = False) -> str | None:
    """Describe how a folder differs from its checksums, or return None if it is intact."""
    try:
        found = checksums.damage(folder, checksums.parse(manifest), quick)
    except ValueError:
        return f"The checksums of {folder} cannot be read"
    return f"{folder}/{found}" if found else None


def connection_config(home: Home) -> proto.ConnectionConfig:
    config = proto.ConnectionConfig()
    if home.mysql:
        password = os.environ.get(PASSWORD_VARIABLE)
        if password is None:
            raise InputError(
                f"{home.path} keeps its metadata in MySQL. Set the environment variable "
                f"{PASSWORD_VARIABLE} to the password."
            )
        config.mysql.MergeFrom(type(config.mysql)(**home.mysql, password=password))
    else:
        config.sqlite.filename_uri = home.sqlite.as_uri()
        config.sqlite.connection_mode = config.sqlite.READWRITE_OPENCREATE
    return config


class Metadata:
    def __init__(self, home: Home) -> None:
        self._home = home

    @contextmanager
    def _store(self) -> Iterator[mlmd.MetadataStore]:
        """Open a new connection, because MySQL closes one that sits idle during training."""
        config, mysql = connection_config(self._home), self._home.mysql
        sqlite = self._home.sqlite
        # Do not create an empty database here: it would make every artifact look unused.
        is_lost = not (mysql or (sqlite.exists() and sqlite.stat().st_size))
        if is_lost and self._home.artifacts.exists():
            raise InputError(f"{sqlite} is missing or empty. {RESTORE_HINT}")
        try:
            yield mlmd.MetadataStore(config)
        except (errors.StatusError, RuntimeError, ValueError, KeyError, DecodeError) as error:
            where = f"MySQL at {mysql['host']}:{mysql['port']}" if mysql else sqlite
            reason = _NO_CONNECTION if "mysql_real_connect" in str(error) else error
            advice = "" if mysql else f"\n{RESTORE_HINT}"
            raise ShowtellError(
                f"The metadata in {where} cannot be used: {reason}{advice}"
            ) from error

    def create(self) -> None:
        mlmd.MetadataStore(connection_config(self._home))

    def begin(self, run_id: str, config: dict[str, Any]) -> None:
        with self._store() as store:
            if store.get_context_by_type_and_name(_OUR_TYPE, run_id) is None:
                type_id = store.put_context_type(proto.ContextType(name=_OUR_TYPE))
                context = proto.Context(type_id=type_id, name=run_id)
                context.custom_properties["config"].string_value = json.dumps(config)
                store.put_contexts([context])

    def note_config(self, run_id: str, config: dict[str, Any], resolved: dict[str, Any]) -> None:
        self._note(run_id, config=config, resolved=resolved)

    def note_error(self, run_id: str, cause: str) -> None:
        self._note(run_id, error=cause)

    def end(self, run_id: str, result: dict[str, Any]) -> None:
        self._note(run_id, result=result, ended=datetime.now(timezone.utc).isoformat())

    def _note(self, run_id: str, **values: Any) -> None:
        with self._store() as store:
            if context := store.get_context_by_type_and_name(_OUR_TYPE, run_id):
                for name, value in values.items():
                    context.custom_properties[name].string_value = json.dumps(value)
                store.put_contexts([context])

    def runs(self) -> list[Run]:
        with self._store() as store:
            contexts = store.get_contexts_by_type(_OUR_TYPE)
            return [_to_run(context) for context in sorted(contexts, key=lambda one: one.id)]

    def run(self, run_id: str) -> Run:
        with self._store() as store:
            context = store.get_context_by_type_and_name(_OUR_TYPE, run_id)
        if context is None:
            line = command.line("history", "--home", self._home.path)
            raise InputError(f"{self._home.path} has no run {run_id}. `{line}` lists the runs.")
        return _to_run(context)

    def steps(self, run_id: str) -> dict[str, StepRun]:
        with self._store() as store:
            context = store.get_context_by_type_and_name(_TFX_TYPE, run_id)
            executions = store.get_executions_by_context(context.id) if context else []
            return dict(
                self._to_step(store, one) for one in sorted(executions, key=lambda one: one.id)
            )

    def _to_step(
        self, store: mlmd.MetadataStore, execution: proto.Execution
    ) -> tuple[str, StepRun]:
        # TFX names a node's context "<pipeline>.<node>".
        names = [context.name for context in store.get_contexts_by_execution(execution.id)]
        name = next(n for n in names if n.startswith("showtell.")).removeprefix("showtell.")
        outputs, manifests = {}, {}
        for event in store.get_events_by_execution_ids([execution.id]):
            if event.type == proto.Event.OUTPUT:
                (artifact,), key = (
                    store.get_artifacts_by_id([event.artifact_id]),
                    event.path.steps[0].key,
                )
                outputs[key] = self._here(artifact.uri)
                manifests[key] = artifact.custom_properties[MANIFEST].string_value
        elapsed = execution.last_update_time_since_epoch - execution.create_time_since_epoch
        state = _STATES.get(execution.last_known_state, "failed")
        return name, StepRun(state, elapsed / 1e3, outputs, manifests)

    def forget(self, folders: set[Path]) -> None:
        """Mark the artifacts in these folders as deleted, so that TFX's cache stops using them."""
        with self._store() as store:
            live = [a for a in store.get_artifacts() if a.state != proto.Artifact.DELETED]
            gone = [artifact for artifact in live if self._here(artifact.uri) in folders]
            for artifact in gone:
                artifact.state = proto.Artifact.DELETED
            store.put_artifacts(gone)

    def _here(self, uri: str) -> Path:
        """Return an artifact's path under this home, which may have moved since it was recorded."""
        return self._home.artifacts.joinpath(*Path(uri).parts[-3:])


def _to_run(context: proto.Context) -> Run:
    notes = {name: json.loads(v.string_value) for name, v in context.custom_properties.items()}
    return Run(
        id=context.name,
        started=datetime.fromtimestamp(context.create_time_since_epoch / 1e3, timezone.utc),
        config=notes["config"],
        result=notes.get("result"),
        ended=datetime.fromisoformat(notes["ended"]) if "ended" in notes else None,
        error=notes.get("error"),
        resolved=notes.get("resolved"),
    )
