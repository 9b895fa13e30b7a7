"""One candidate against what is served, on the photos that none of them was trained on."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from captions import atomic
from captions.errors import ShowtellError
from captions.limits import MAX_CAPTION_TOKENS
from captions.metrics import Scorer
from captions.metrics.support import unsupported_words
from captions.text.tokenizer import detokenize, tokenize
from captions.text.vocabulary import count_words, unknown_rate
from components.artifacts import layout
from components.artifacts.encoded import Encoded
from components.artifacts.serving import Serving, Version
from components.beam.jobs import JobExecutor
from components.gate import checks, gallery, predictions, reliability
from components.gate.checks import Check, ScoredModel
from components.gate.held_out import HeldOut
from components.gate.yardstick import nearest_captions
from components.settings import GateSettings
from trainer import card
from trainer.data.records import Record
from trainer.export.captioner import Caption
from trainer.export.saved_model import write_untuned
from trainer.interface import ModelSpec
from trainer.registry import MODELS, model_class
from trainer.settings import ModelSettings

SIGNATURE_SAMPLE = 16
_NEAR_THE_LIMIT = 3  # tokens: an unfinished character is left out of the text


class Evaluation:
    def __init__(
        self,
        executor: JobExecutor,
        encoded: Encoded,
        model: Path,
        settings: GateSettings,
        serving: Serving,
        stored: Path,
    ) -> None:
        """`stored` is the folder of every model's captions."""
        self._executor, self._encoded, self._model = executor, encoded, model
        self._settings, self._serving, self._stored = settings, serving, stored
        self._card, self._current = card.read_card(model), serving.current()
        self._is_served = (
            self._current is not None
            and self._current.model_id == self._card.model_id
            and predictions.is_usable(self._current, settings.skip_broken_baseline)
        )
        versions = [] if self._is_served else self._baseline_versions()

        self._held_out = HeldOut(encoded.captions)
        self._remarks: list[Check] = []  # what is only a warning if it fails
        seen = card.trained_hashes(model)
        self._test = self._unseen("test", encoded.captions.records("test"), seen, "the candidate")
        seen = seen.union(*(card.trained_hashes(version.path) for version in versions))
        by = "the candidate or a model it is compared with"
        self._eval = self._held_out.judging(self._unseen("eval", self._held_out.eval, seen, by))
        if not self._eval:
            raise ShowtellError(f"No eval photo is left to judge by. {self._remarks[-1].sentence}")
        self._remarks.append(checks.enough_photos(len(self._eval)))

        references = [record.captions for record in self._eval]
        pretrained = MODELS[self._card.model].pretrained
        self._scorer = Scorer(references)
        self._bleu = f"bleu{self._scorer.highest_order}"
        self._settings, self._why_metric = checks.with_metric(
            settings, pretrained, sum(map(len, references)), self._bleu
        )
        self._baseline_ids = [card.read_card(version.path).model_id for version in versions]
        self._baselines = [self._scored(version.path, version.number) for version in versions]
        self._untuned: ScoredModel | None = None
        kinds = {card.read_card(version.path).model for version in versions}
        if pretrained and not self._is_served and self._card.model not in kinds:
            write_untuned(model, untuned := executor.scratch_folder() / "untuned")
            self._untuned = self._scored(untuned)
            atomic.remove(untuned)
        # The candidate goes last, and with its test photos, so that it is loaded once.
        found = self._caption(model, self._eval + self._test)
        self._found = {"eval": found[: len(self._eval)], "test": found[len(self._eval) :]}
        self._candidate = self._scored(model)
        self._photos = encoded.photos("eval")
        limit = self._card.search["max_length"]
        self._remarks.append(checks.room_to_finish(self._count_cut(), len(self._eval), limit))
        nearest = nearest_captions(self._eval, self._held_out.train, encoded.store)
        self._nearest = ScoredModel(nearest, self._scorer.score(nearest))

    def scores(self) -> dict[str, Any]:
        """The six figures for each split, with what they were computed on."""
        scores: dict[str, Any] = {"test": None, "served": None}
        scores["eval"] = self._scorer.report(self._candidate.captions, "eval")
        if self._test:
            scorer = Scorer([record.captions for record in self._test])
            scores["test"] = scorer.report([one.text for one in self._found["test"]], "test")
        scores["yardstick"] = self._nearest.scores
        if served := self._served:
            figures = self._scorer.report(served.captions, "eval")
            scores["served"] = figures | {"version": served.version}
        return scores

    def verdict(self) -> dict[str, Any]:
        candidate, settings, scorer = self._candidate, self._settings, self._scorer
        sample = self._photos.read(record.hash for record in self._eval[:SIGNATURE_SAMPLE])
        made = [
            *checks.floors(candidate, settings, self._why_metric, self._bleu),
            checks.looks_at_the_photo(candidate, scorer, settings),
            self._against_the_served(),
            checks.serves_what_was_scored(
                candidate.captions[: len(sample)], predictions.caption_photos(self._model, sample)
            ),
        ]
        if self._baselines and settings.check_other_metric:
            other = self._bleu if settings.metric == "cider" else "cider"
            made.append(
                checks.other_metric_holds(candidate, self._baselines, scorer, settings, other)
            )
        if self._untuned:
            made.append(checks.no_worse_than_untuned(candidate, self._untuned, scorer, settings))
        descends = self._serving.withdrawn_ancestors().intersection(self._card.ancestors)
        if (self._card.ids & self._serving.withdrawn() or descends) and not self._is_served:
            made.append(checks.rolled_back())
        remarks, notes = list(self._remarks), []
        for check, decides in self._optional_checks():
            (made if decides else remarks).append(check)
            notes += [check.sentence] if check.passed and not decides else []
        if self._held_out.is_divided:
            notes.append(
                f"{len(self._eval):,} eval photos judged the model, and "
                f"{len(self._held_out.choosing):,} others were kept for choosing its checkpoint."
            )
        best = max([candidate, *self._baselines], key=lambda one: one.scores[settings.metric])
        return {
            "blessed": all(check.passed for check in made),
            "metric": settings.metric,
            "checks": [asdict(check) for check in made],
            "remarks": [asdict(check) for check in remarks],
            "notes": notes,
            "warnings": [check.sentence for check in remarks if not check.passed],
            "model_id": self._card.model_id,
            "weights_id": self._card.weights_id,
            "already_served": self._is_served,
            "judged_at_version": self._current and self._current.number,
            "best_version": best.version,
        }

    def save_details(self, target: Path) -> None:
        """Predictions in COCO's results layout, and what the report and `compare` read."""
        for split, records in (("eval", self._eval), ("test", self._test)):
            pairs = zip(records, self._found[split], strict=True)
            results = [{"image_id": record.id, "caption": one.text} for record, one in pairs]
            atomic.write_json(target / f"predictions-{split}.json", results)

        rows: list[dict[str, Any]] = [
            {"id": r.id, "hash": r.hash, "references": r.captions, "labels": r.labels}
            for r in self._eval
        ]
        for prefix, model in (("", self._candidate), ("served_", self._served)):
            if model:
                ciders = self._scorer.per_photo(model.captions)
                for row, caption, cider in zip(rows, model.captions, ciders, strict=True):
                    row.update({f"{prefix}caption": caption, f"{prefix}cider": cider})
        made = Counter(_plain(row["caption"]) for row in rows)
        training = self._held_out.train
        taught = {text for r in training for text in map(_plain, r.captions) if text in made}
        for row in rows:
            row["in_training"] = _plain(row["caption"]) in taught
        for row, one, nearest in zip(
            rows, self._found["eval"], self._nearest.captions, strict=True
        ):
            row.update(confidence=one.confidence, decision=one.decision, yardstick_caption=nearest)
        atomic.write_json(target / layout.PHOTOS, rows)
        by_model = zip(self._baseline_ids, self._baselines, strict=True)
        atomic.write_json(target / layout.BASELINES, {id: one.captions for id, one in by_model})
        shown = gallery.build(rows, self._photos, predictions.load(self._model).first)
        atomic.write_json(target / layout.GALLERY, shown)
        measured = reliability.measure(
            self._card.calibration,
            (self._found["eval"], [record.captions for record in self._eval]),
            (self._found["test"], [record.captions for record in self._test]),
        )
        measured["unsupported_words"] = unsupported_words(rows)
        atomic.write_json(target / layout.CONFIDENCE, measured)
        intervals = {metric: self._intervals(metric) for metric in {*checks.NAMES, self._bleu}}
        atomic.write_json(target / layout.INTERVALS, intervals)

    def _baseline_versions(self) -> list[Version]:
        """The pushed models to compare with, the served one last."""
        versions, skip_broken = self._serving.versions(), self._settings.skip_broken_baseline
        if self._settings.min_gain >= 0:
            versions = versions[-1:]
        excluded = self._serving.withdrawn() | {self._card.model_id}
        by_model = {v.model_id or v.number: v for v in versions if v.model_id not in excluded}
        distinct = sorted(by_model.values(), key=lambda version: version.number)
        return [version for version in distinct if predictions.is_usable(version, skip_broken)]

    def _against_the_served(self) -> Check:
        current, served = self._current, self._served
        if current and self._is_served:
            return checks.already_served(current.number)
        # No margin applies, or a new `confidence.precision` could never be served.
        same_captions = served and served.captions == self._candidate.captions
        if current and same_captions and current.ids & self._card.ids:
            return checks.exported_again(current.number)
        return checks.no_worse_than_now(
            self._candidate, self._baselines, self._scorer, self._settings
        )

    def _optional_checks(self) -> Iterator[tuple[Check, bool]]:
        """Each with whether the settings let it reject."""
        gate = self._settings
        yield checks.beats_yardstick(self._candidate, self._nearest, gate), gate.require_yardstick
        if not MODELS[self._card.model].pretrained:  # whose subwords spell anything
            words = card.vocabulary(self._model)
            texts = (text for record in self._eval for text in record.captions)
            rate = unknown_rate(count_words(texts, self._card.keep_case), words)
            yield checks.knows_the_words(len(words), rate, gate), gate.max_unknown_rate is not None

    def _unseen(self, split: str, records: list[Record], seen: set[str], by: str) -> list[Record]:
        seen = self._held_out.with_copies(seen)
        unseen = sorted((r for r in records if r.hash not in seen), key=lambda record: record.id)
        left_out = len(records) - len(unseen)
        self._remarks.append(checks.unseen_photos(split, left_out, len(records), by))
        return unseen

    def _caption(
        self, model: Path, records: list[Record], max_length: int | None = None
    ) -> list[Caption]:
        hashes = [record.hash for record in records]
        known = predictions.predict(
            self._executor, model, hashes, self._encoded, self._stored, max_length
        )
        return [known[photo] for photo in hashes]

    def _scored(self, model: Path, version: int | None = None) -> ScoredModel:
        captions = [caption.text for caption in self._caption(model, self._eval)]
        return ScoredModel(captions, self._scorer.score(captions), version)

    def _count_cut(self) -> int:
        """The eval photos whose caption would pass `search.max_length` if it were let.

        A search that cannot finish a caption often settles for a short, wrong one, so the length
        of what it wrote does not tell. Photos near the limit are searched again with more room.
        """
        about = self._card
        spec = ModelSpec(
            self._encoded.backbone,
            ModelSettings.model_validate(about.settings["model"]),
            words=card.vocabulary(self._model),
            keep_case=about.keep_case,
        )
        tokenizer, limit = model_class(about.model).load_tokenizer(spec), about.search["max_length"]
        longest = [
            max(len(tokenizer.ids(text)) for text in (caption, *record.captions))
            for record, caption in zip(self._eval, self._candidate.captions, strict=True)
        ]
        near = [r for r, n in zip(self._eval, longest, strict=True) if n >= limit - _NEAR_THE_LIMIT]
        room = min(max(longest) + 2 * _NEAR_THE_LIMIT, MAX_CAPTION_TOKENS)
        longer = self._caption(self._model, near, room)
        return sum(len(tokenizer.ids(one.text)) >= min(limit + 1, room) for one in longer)

    @property
    def _served(self) -> ScoredModel | None:
        number = self._current and self._current.number
        return next((model for model in self._baselines if model.version == number), None)

    def _intervals(self, metric: str) -> dict[str, tuple[float, float]]:
        ours = self._candidate.captions
        found = {"candidate": self._scorer.interval(ours, metric)}
        if served := self._served:
            found["served"] = self._scorer.interval(served.captions, metric)
            found["gain"] = self._scorer.paired_interval(ours, served.captions, metric)
        return found


def _plain(caption: str) -> str:
    return detokenize(tokenize(caption))
