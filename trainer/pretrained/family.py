"""This module defines the SmolVLM model family: its defaults, its files and its cost estimates."""

import math
from collections.abc import Sequence
from pathlib import Path

from trainer.encoders import hub
from trainer.encoders.settings import EncoderSettings
from trainer.encoders.weights import FILE_NAME, PREPROCESSING_VERSION
from trainer.model.backbone import Backbone
from trainer.model.family import DataSize, Family, Workload
from trainer.pretrained.files import (
    CHECKER_FOLDER,
    CONFIG,
    TOKENIZER,
    checker_files,
    read_folder,
    sizes_of,
)
from trainer.pretrained.sizes import read_sizes
from trainer.settings import (
    DecoderSettings,
    ModelSettings,
    Phase,
    SelfCriticalPhase,
    TrainSettings,
)

_FILES = (CONFIG, TOKENIZER, FILE_NAME)
_PROMPT_TEXT = 18  # tokens, beside the photo's own
_SUBWORDS_PER_WORD = 1.25
_TOWER_GFLOP, _CHECKER_GFLOP, _GRID_BYTES = 215, 35, 125_000  # for a photo
_CHECKER_MEGABYTES = 186

_ADAPTERS = {"weight_decay": 0.01, "average_decay": 0.0, "clip_norm": 1.0}
_LIKELIHOOD = {**_ADAPTERS, "batch_size": 8, "label_smoothing": 0.0}


class SmolVlmFamily(Family):
    graph = "trainer.pretrained.smolvlm:SmolVlm"
    sections = ("model",)
    defaults = {
        "vocabulary": {"min_count": 1},
        "train": {
            **_LIKELIHOOD,
            "epochs": 3,
            "learning_rate": 0.0006,
            "warmup": 0.1,
            "validate_every": 3,
            "validation_photos": 200,
            "warm_start": "auto",
            "warm_start_steps": 30,
        },
        "cross_entropy": _LIKELIHOOD,
        "self_critical": {**_ADAPTERS, "batch_size": 4},
        "search": {"word_bonus": 1.0},
    }
    space = {
        "model": {"rank": [4, 8, 16], "dropout": [0.0, 0.05, 0.1]},
        "train": {"learning_rate": {"min": 0.0002, "max": 0.002, "log": True}},
    }
    has_untuned = reads_context = links_weights = replays = True
    few_references = 1000
    photos_per_job = 64

    def __init__(
        self,
        name: str,
        repository: str,
        revision: str,
        sha256: Sequence[str],
        megabytes: int,
        seconds: tuple[float, float],  # on two cores, to learn a caption once and to write one
    ) -> None:
        super().__init__(name)
        self.repository, self._megabytes, self._seconds = repository, megabytes, seconds
        self._files = [
            hub.File(name, "model.weights", repository, file, digest, revision)
            for file, digest in zip(_FILES, sha256, strict=True)
        ]

    def unsupported(self, train: TrainSettings) -> list[str]:
        found = ["a fine_tune phase" for phase in train.phases if phase.kind == "fine_tune"]
        return [*found, "train.precision=float16"] if train.precision == "float16" else found

    def locate(self, model: ModelSettings, encoder: EncoderSettings, grid: bool) -> Backbone:
        if model.weights is None:
            (folder,) = {hub.fetch(file).parent for file in self._files}
        else:
            folder = Path(model.weights).expanduser().absolute()
        weights, sizes = read_folder(folder, _FILES, self.name), read_sizes(folder / CONFIG)
        return Backbone(
            model=self.name,
            name=self.name,
            encoder=encoder,
            weights=weights,
            companions=(CONFIG, TOKENIZER),
            feature_key=f"smolvlm-{weights.digest[:16]}-p{PREPROCESSING_VERSION}",
            grid_size=sizes.grid_side,
            gflop=sizes.encoding_gflop,
            cpu_batch=1,
            reduced_precisions=("bfloat16",),
        )

    def with_checker(self, backbone: Backbone, model: ModelSettings) -> Backbone:
        if not model.checker:
            return backbone
        files = checker_files(self.name)
        if model.weights is None:
            (folder,) = {hub.fetch(file).parent for file in files}
        elif not (folder := Path(model.weights).expanduser().absolute() / CHECKER_FOLDER).exists():
            return backbone
        checker = read_folder(folder, [file.name for file in files], self.name)
        gflop = backbone.gflop * (1 + _CHECKER_GFLOP / _TOWER_GFLOP)
        return backbone.model_copy(update={"checker": checker, "gflop": gflop})

    def on_the_hub(self, model: ModelSettings, encoder: EncoderSettings) -> tuple[str, str] | None:
        return None if model.weights else (self.name, "model.weights")

    def download(self, folder: Path) -> None:
        for file in self._files:
            hub.download(file, folder)
        for file in checker_files(self.name):
            hub.download(file, folder / CHECKER_FOLDER)

    def workload(
        self, model: ModelSettings, encoder: EncoderSettings, decoder: DecoderSettings
    ) -> Workload:
        learn, write = self._seconds
        return Workload(
            encode_gflop=_TOWER_GFLOP + (_CHECKER_GFLOP if model.checker else 0),
            learn_seconds=2 * learn if model.adapt_prompt else learn,
            write_seconds=write,
            photo_bytes=_GRID_BYTES,
            model_bytes=1e6 * (self._megabytes + (_CHECKER_MEGABYTES if model.checker else 0)),
        )

    def memory(
        self, backbone: Backbone, model: ModelSettings, train: TrainSettings, data: DataSize
    ) -> tuple[float, float]:
        sizes = sizes_of(backbone)
        language = sizes.language
        weights = 4 * (language.layer_weights + 2 * language.width * language.vocabulary)
        prompt = sizes.grid_side**2 + _PROMPT_TEXT if model.adapt_prompt else 0

        def activations(phase: Phase) -> float:
            written = _SUBWORDS_PER_WORD * data.longest
            if isinstance(phase, SelfCriticalPhase):
                written = phase.samples * phase.max_length
            kept = language.layers * (8 * language.width + 5 * language.hidden)  # for each token
            rows = math.ceil(min(phase.batch_size, data.captions) / phase.accumulation_steps)
            return 4 * rows * (written * (kept + 3 * language.vocabulary) + prompt * kept)

        largest = max(map(activations, [train, *train.phases]))
        weights += 2_000_000 * _CHECKER_MEGABYTES if backbone.checker else 0
        return 2.4e9 + 2.7 * weights + largest, largest
