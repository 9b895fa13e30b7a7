"""One candidate against what is served, on the photos that none of them was trained on."""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from captions.errors import ShowtellError
from captions.metrics import Scorer
from captions.metrics.facts import words
from captions.metrics.scorer import derangement
from captions.storage import atomic
from captions.text.vocabulary import count_words, unknown_rate
from components.artifacts.encoded import Encoded
from components.artifacts.serving import Serving, Version, best_version
from components.beam.jobs import JobExecutor
from components.gate import checks, likelihood, predictions
from components.gate.evidence import Evidence, LeftOut, ScoredModel
from components.gate.held_out import HeldOut
from components.gate.neighbours import filled_template, nearest_captions
from components.settings import GateSettings
from trainer.confidence.calibration import decided
from trainer.confidence.reasons import CUT_SHORT, REASONS
from trainer.data.records import Record
from trainer.export.saved_model import write_untuned
from trainer.model.family import family
from trainer.request import Caption, Request
from trainer.stored import card

SIGNATURE_SAMPLE = 16
CORRECTIONS_SAMPLE = 50


class Evaluation:
    def __init__(
        self,
        executor: JobExecutor,
        encoded: Encoded,
        model: Path,
        settings: GateSettings,
        serving: Serving,
        stored: Path,
        served_is_refuted: bool = False,
    ) -> None:
        """Gathers the evidence. `stored` is the folder of every model's captions."""
        self._executor, self._serving, self._stored = executor, serving, stored
        self.encoded, self.model, self.card = encoded, model, card.read_card(model)
        self.held_out, current = HeldOut(encoded), serving.current()
        self._current = current
        is_served = (
            current is not None
            and current.model_id == self.card.model_id
            and predictions.is_usable(current, settings.skip_broken_baseline)
        )
        versions = [] if is_served else self._baseline_versions(settings)
        left_out = self._choose_photos(versions)
        self.scorer = self._scorer(self.eval)
        self.facts, kind = encoded.captions.facts(), family(self.card.model)
        cards = [card.read_card(v.path) for v in versions]

        # All that needs the candidate goes first, while it is loaded.
        found = self._caption(model, self.eval + self.test)
        self._caption(model, self._choosing)
        self.found = {"eval": found[: len(self.eval)], "test": found[len(self.eval) :]}
        candidate, sample = self._scored(model), _requests(self.card, self.eval[:SIGNATURE_SAMPLE])
        from_photos = predictions.as_served(model, sample, encoded, stored)
        corrections, shuffled = self._corrections(), self._with_shuffled_photos(candidate)
        # A first model's too, so that the run that compares with it need not load it.
        is_unused = settings.goes_by_score or likelihood.misleads(self.card, self.card, False)
        if not (is_unused or is_served or (cards and cards[-1].ids & self.card.ids)):
            self._likelihood(model, self._choosing)

        self.baselines = {}
        for version, about in zip(versions, cards, strict=True):
            self.baselines[about.model_id] = self._scored(version.path, version.number)
            self._caption(version.path, self._choosing)
        choosing = self._on_choosing_photos(settings, versions)
        untuned = None
        if kind.has_untuned and not is_served and kind.name not in {c.model for c in cards}:
            write_untuned(model, folder := executor.scratch_folder() / "untuned")
            untuned = self._scored(folder)
            atomic.remove(folder)
        number = current.number if current else None
        self.served = next((m for m in self.baselines.values() if m.version == number), None)
        same_captions = self.served is not None and self.served.captions == candidate.captions
        same_weights = current and same_captions and current.ids & self.card.ids
        is_compared = versions and not (settings.goes_by_score or same_weights)
        finer = self._beyond_the_scores(versions[-1].path) if is_compared else {}
        if self.card.context:
            nearest = filled_template(self.eval, self.held_out.train, self.card.context)
        else:
            nearest = nearest_captions(self.eval, self.held_out.train, encoded.store)
        self.nearest = ScoredModel(nearest, self.scorer.score(nearest))
        has_promise = self.served and not (is_served or served_is_refuted)
        self.evidence = Evidence(
            settings,
            self.scorer,
            candidate,
            list(self.baselines.values()),
            choosing,
            **finer,
            corrections=corrections,
            few_references=kind.few_references,
            references=sum(len(record.captions) for record in self.eval),
            served_as=number if is_served else None,
            weights_served_as=number if same_weights else None,
            was_withdrawn=not is_served and self._was_withdrawn(),
            untuned=untuned,
            nearest=self.nearest,
            from_photos=from_photos,
            **shuffled,
            calibration=self.card.calibration,
            served_calibration=cards[-1].calibration if has_promise else None,
            vocabulary=self._vocabulary() if kind.has_fixed_words else None,
            cut=(_cut_short(self.found["eval"]), self.card.search["max_length"]),
            left_out=left_out,
        )

    def scores(self) -> dict[str, Any]:
        """The six figures for each split, with what they were computed on."""
        scores: dict[str, Any] = {"test": None, "served": None}
        scores["eval"] = self.scorer.report(self.evidence.candidate.captions, "eval")
        if self.test:
            scorer = Scorer([record.captions for record in self.test])
            scores["test"] = scorer.report([one.text for one in self.found["test"]], "test")
        for split, records in (("eval", self.eval), ("test", self.test)):
            if records and self.facts.values:
                texts, rows = [c.text for c in self.found[split]], [r.labels for r in records]
                scores[split]["facts"] = self.facts.shares(texts, rows)
        scores["nearest"] = self.nearest.scores
        if served := self.served:
            figures = self.scorer.report(served.captions, "eval")
            scores["served"] = figures | {"version": served.version}
        return scores

    def blessing(self) -> dict[str, Any]:
        evidence, judged = self.evidence, checks.judge(self.evidence)
        if self.held_out.is_divided:
            judged["notes"].append(
                f"{len(self.eval):,} eval photos were scored. {len(self._choosing):,} others "
                "chose the checkpoint, and choose between models that score alike."
            )
        return judged | {
            "model_id": self.card.model_id,
            "weights_id": self.card.weights_id,
            "uncalibrated_id": self.card.uncalibrated_id,
            "already_served": evidence.served_as is not None,
            "judged_at_version": self._current and self._current.number,
            "best_version": evidence.best_version,
        }

    def _baseline_versions(self, gate: GateSettings) -> list[Version]:
        """The pushed models to compare with, the served one last."""
        versions = self._serving.versions()
        if not gate.goes_by_score and versions:
            best = best_version(versions)
            versions = [v for v in versions if v.number == best or v is versions[-1]]
        elif gate.margin >= 0:
            versions = versions[-1:]
        excluded = self._serving.withdrawn() | {self.card.model_id}
        by_model = {v.model_id or v.number: v for v in versions if v.model_id not in excluded}
        distinct = sorted(by_model.values(), key=lambda version: version.number)
        return [v for v in distinct if predictions.is_usable(v, gate.skip_broken_baseline)]

    def _choose_photos(self, baselines: Sequence[Version]) -> list[LeftOut]:
        seen, every_test = card.trained_hashes(self.model), self.encoded.captions.records("test")
        self.test = self.held_out.unseen(every_test, seen)
        seen = seen.union(*(card.trained_hashes(version.path) for version in baselines))
        fair = self.held_out.unseen(self.held_out.eval, seen)
        who = "the candidate or a model it is compared with"
        self.eval = self.held_out.judging(fair)
        self._choosing = self.held_out.choosing(fair) or self.eval[:1]
        if not self.eval:
            raise ShowtellError(
                f"No eval photo is left to judge by: {who} was trained on them, or on copies."
            )
        return [
            LeftOut("test", len(every_test) - len(self.test), len(every_test), "the candidate"),
            LeftOut("eval", len(self.held_out.eval) - len(fair), len(self.held_out.eval), who),
        ]

    def _scorer(self, records: list[Record]) -> Scorer:
        return Scorer([record.captions for record in records], self.held_out.groups(records))

    def _on_choosing_photos(self, gate: GateSettings, baselines: Sequence[Version]) -> Evidence:
        scorer = self._scorer(self._choosing)

        def scored(model: Path, version: int | None = None) -> ScoredModel:
            captions = [caption.text for caption in self._caption(model, self._choosing)]
            return ScoredModel(captions, scorer.score(captions), version)

        others = [scored(version.path, version.number) for version in baselines]
        return Evidence(gate, scorer, scored(self.model), others)

    def _beyond_the_scores(self, served: Path) -> dict[str, Any]:
        theirs, both = card.read_card(served), (self.model, served)
        cut = max(_cut_short(self._caption(model, self.eval)) for model in both)
        now, then = map(card.trained_hashes, both)
        verdicts = self.card.data["verdicts"] - theirs.data.get("verdicts", 0)
        new, lost = max(len(now - then), verdicts), len(then - now)
        return {
            "more_data": new if new >= lost else new - lost,
            "likelihood": likelihood.misleads(self.card, theirs, cut > len(self.eval) // 100)
            or likelihood.gains(*(self._likelihood(model, self._choosing) for model in both)),
        }

    def _with_shuffled_photos(self, candidate: ScoredModel) -> dict[str, Any]:
        if not self.card.context:
            return {}
        photos = (self.eval[n].hash for n in derangement(len(self.eval), random.Random(0)))
        records = [replace(record, hash=next(photos)) for record in self.eval]
        shuffled, gains = self._scored(self.model, records=records), None
        if self.scorer.paired_interval(candidate.captions, shuffled.captions, "cider")[0] <= 0:
            own, others = (self._likelihood(self.model, each) for each in (self.eval, records))
            gains = likelihood.gains(own, others)
        return {"shuffled_photos": shuffled, "photo_likelihood": gains}

    def _likelihood(
        self, model: Path, records: list[Record]
    ) -> tuple[likelihood.References, likelihood.LogProbs]:
        references = likelihood.References.for_model(model, records, self.encoded.backbone)
        requests = _requests(card.read_card(model), records)
        asked = self._executor, model, requests, self.encoded, self._stored, references.ids
        return references, [row["log_probs"] for row in predictions.predict(*asked)]

    def _corrections(self) -> tuple[int, int] | None:
        corrected = set(self.encoded.captions.summary["corrected"])
        tried = [record for record in self.held_out.train if record.hash in corrected]
        if not (tried := tried[:CORRECTIONS_SAMPLE]):
            return None
        pairs = zip(self._caption(self.model, tried), tried, strict=True)
        return sum(words(c.text) == words(r.captions[-1]) for c, r in pairs), len(tried)

    def _was_withdrawn(self) -> bool:
        descends = self._serving.withdrawn_ancestors().intersection(self.card.ancestors)
        return bool(descends or self.card.ids & self._serving.withdrawn())

    def _vocabulary(self) -> tuple[int, float]:
        known = card.vocabulary(self.model)
        texts = (text for record in self.eval for text in record.captions)
        return len(known), unknown_rate(count_words(texts, self.card.keep_case), known)

    def _caption(self, model: Path, records: list[Record]) -> list[Caption]:
        about = card.read_card(model)
        requests = _requests(about, records)
        rows = predictions.predict(self._executor, model, requests, self.encoded, self._stored)
        pairs = zip(rows, requests, strict=True)
        return [decided(row, about.calibration, request.context) for row, request in pairs]

    def _scored(
        self, model: Path, version: int | None = None, records: list[Record] | None = None
    ) -> ScoredModel:
        captions = [caption.text for caption in self._caption(model, records or self.eval)]
        outcomes = map(self.facts.outcomes, captions, (record.labels for record in self.eval))
        facts = [[*each.values()].count("right") for each in outcomes] if self.facts.values else []
        return ScoredModel(captions, self.scorer.score(captions), version, facts)


def _cut_short(captions: Sequence[Caption]) -> int:
    return sum(caption.reason == REASONS[CUT_SHORT] for caption in captions)


def _requests(about: card.ModelCard, records: Sequence[Record]) -> list[Request[str]]:
    """Each model reads its own columns of the same rows."""
    return [Request(record.hash, context=record.context(about.context)) for record in records]
