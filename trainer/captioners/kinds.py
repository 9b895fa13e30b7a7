"""This module opens a captioning model of any kind, given its folder or its name."""

import hashlib
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from captions import progress
from captions.errors import InputError
from trainer import without_module
from trainer.captioners.captioner import Captioner
from trainer.settings import ModelSettings, SearchSettings
from trainer.stored.card import ModelCard, read_card

Found = tuple[ModelCard, Callable[[], Captioner]]  # a card, and a function that loads the captioner

# The captioners that are named KIND:NAME. Each entry is a function that takes the NAME and the
# settings of `open_captioner`, and returns a `Found`. `card_for` makes its card.
KINDS = {
    "untuned": "trainer.captioners.untuned:find",
    "openai": "trainer.captioners.endpoint.captioner:find",
}
_SAVED_MODEL = "trainer.captioners.served:ServedModel"
_ONNX = "trainer.onnx.runtime:OnnxModel"


class LazyCaptioner:
    """A captioner that loads its model on first use, so that cached captions need no loading."""

    def __init__(self, name: str | Path, card: ModelCard, load: Callable[[], Captioner]) -> None:
        self.name, self.card = name, card
        self.folder = None if is_named(name) else Path(name)
        self._load, self._loading = load, threading.Lock()
        self._loaded: Captioner | None = None

    @property
    def version(self) -> int:
        return int(self.folder.name) if self.folder and self.folder.name.isdecimal() else 1

    def exported(self) -> Path:
        """Return the model's folder. A remote or untuned model has none, and raises InputError."""
        if not self.folder:
            raise InputError(
                f"This command needs an exported model's folder, and {self.name} is not one. Give "
                "a folder such as HOME/serving/1."
            )
        return self.folder

    def announce(self, requests: int, is_exact: bool = False) -> None:
        """Tell the user how many requests will go to a remote model, before any is sent."""
        if (endpoint := self.card.endpoint) and requests:
            count = ("" if is_exact else "up to ") + progress.counted(requests, "request")
            progress.say(
                f"Sending {count} to {self.name} at {endpoint.host}. Each photo is one request."
            )

    def loaded(self) -> Captioner:
        with self._loading:
            self._loaded = self._loaded or self._load()
            return self._loaded


def open_captioner(
    name: str | Path,
    model: ModelSettings | None = None,
    search: SearchSettings | None = None,
    **of_its_kind: Any,
) -> LazyCaptioner:
    """Open an exported model's folder, or a name such as `openai:NAME` or `untuned:NAME`.

    The `model` and `search` settings apply only to a name. An exported model has its own.
    """
    if not is_named(name):
        return LazyCaptioner(name, read_card(name), partial(load, Path(name)))
    kind, _, rest = str(name).partition(":")
    find = resolve_name(KINDS[kind])
    settings = model or ModelSettings(), search or SearchSettings()
    return LazyCaptioner(name, *find(rest, *settings, **of_its_kind))


def is_endpoint(name: str | Path | None) -> bool:
    return isinstance(name, str) and name.startswith("openai:")


def is_named(name: str | Path | None) -> bool:
    return isinstance(name, str) and name.startswith(tuple(f"{kind}:" for kind in KINDS))


def card_for(name: str, identity: str, search: SearchSettings) -> ModelCard:
    """Build the metadata of a model that has no folder, such as a remote one."""
    model_id = hashlib.sha256(identity.encode()).hexdigest()
    return ModelCard(
        model=name,
        model_id=model_id,
        weights_id=model_id,
        uncalibrated_id=model_id,
        features=None,
        has_attention=False,
        search=search.model_dump(),
    )


def load(folder: Path) -> Captioner:
    try:
        # TensorFlow would import all of Keras, which takes a second and which no model needs.
        with without_module("keras.src.optimizers"):
            kind = resolve_name(_ONNX if read_card(folder).onnx else _SAVED_MODEL)
        return kind(folder)
    except ModuleNotFoundError as error:
        raise InputError(
            f"The model in {folder} needs {error.name}, a package that is not installed. "
            "Install requirements/serve.txt for any model, or requirements/onnx.txt for ONNX "
            "only."
        ) from None
