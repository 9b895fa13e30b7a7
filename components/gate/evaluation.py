"""This module measures the new model and the served model on photos that neither trained on."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from captions.errors import ShowtellError
from captions.metrics import Scorer
from captions.metrics.facts import is_right, words
from captions.metrics.scorer import derangement
from captions.storage import atomic
from captions.text.vocabulary import count_words, unknown_rate
from components.artifacts.encoded import Encoded
from components.artifacts.serving import Serving, Version, best_version
from components.beam.jobs import JobExecutor
from components.gate import likelihood, predictions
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

SIGNATURE_SAMPLE, SMALLER_SIGNATURE_SAMPLE = 16, 4  # the smaller is for a large encoder
CORRECTIONS_SAMPLE = 50


class Evaluation:
    """The gate's comparison of a new model with served ones, on photos that none trained on."""

    def __init__(
        self,
        executor: JobExecutor,
        encoded: Encoded,
        model: Path,
        gate: GateSettings,
        serving: Serving,
        stored: Path,
    ) -> None:
        """Prepare to evaluate `model`. The folder `stored` caches every model's captions."""
        self._executor, self._gate, self._serving, self._stored = executor, gate, serving, stored
        self.encoded, self.model, self.card = encoded, model, card.read_card(model)
        self.held_out, self.facts = HeldOut(encoded), encoded.captions.facts()
        self.current = serving.current()
        self._is_served = (
            self.current is not None
            and self.current.model_id == self.card.model_id
            and predictions.is_usable(self.current, gate.skip_broken_baseline)
        )
        self.baselines = [] if self._is_served else self._baseline_versions()
        self._left_out = self._choose_photos()
        self.scorer, self._selection_scorer = (
            Scorer([record.captions for record in records], self.held_out.groups(records))
            for records in (self.eval, self.selection)
        )

    def gather(self, served_is_refuted: bool) -> Evidence:
        """Caption and score the eval photos with each model, for the gate's checks to read.

        `served_is_refuted` means that reviewers disproved the served model's certified precision.
        """
        evidence = self._of_the_candidate()
        if self.card.context:
            self._with_shuffled_photos(evidence)
        cards = [card.read_card(version.path) for version in self.baselines]
        # Cache the likelihood even with no baseline, so that a later run need not load this model.
        is_unused = self._gate.goes_by_score or likelihood.misleads(self.card, self.card, False)
        if not (is_unused or self._is_served or (cards and cards[-1].ids & self.card.ids)):
            self._likelihood(self.model, self.selection)

        evidence.baselines = [self._scored_on_both(v.path, v.number) for v in self.baselines]
        if self.current and (served := self.served(evidence)):
            evidence.served_calibration = None if served_is_refuted else cards[-1].calibration
            if served.captions == evidence.candidate.captions and self.current.ids & self.card.ids:
                evidence.weights_served_as = served.version
        if self.baselines and not (self._gate.goes_by_score or evidence.weights_served_as):
            self._add_tie_breakers(evidence, self.baselines[-1].path)
        is_first_of_its_kind = not self._is_served and all(
            c.model != self.card.model for c in cards
        )
        if is_first_of_its_kind and family(self.card.model).has_untuned:
            write_untuned(self.model, folder := self._executor.scratch_folder() / "untuned")
            evidence.untuned = self._scored(folder, self.eval)
            atomic.remove(folder)
        return evidence

    def served(self, evidence: Evidence) -> ScoredModel | None:
        return evidence.baselines[-1] if self.current in self.baselines else None

    @cached_property
    def captions(self) -> dict[str, list[Caption]]:
        found = self._caption(self.model, self.eval + self.test)
        return {"eval": found[: len(self.eval)], "test": found[len(self.eval) :]}

    @cached_property
    def nearest(self) -> ScoredModel:
        """The baseline's captions: the nearest training photo's, or a template of column values."""
        train, context = self.held_out.train, self.card.context
        if context:
            return ScoredModel(filled_template(self.eval, train, context), self.scorer)
        return ScoredModel(nearest_captions(self.eval, train, self.encoded.store), self.scorer)

    def _baseline_versions(self) -> list[Version]:
        versions, gate = self._serving.versions(), self._gate
        if not gate.goes_by_score and versions:
            best = best_version(versions)
            versions = [v for v in versions if v.number == best or v is versions[-1]]
        elif gate.margin >= 0:
            versions = versions[-1:]
        excluded = self._serving.withdrawn() | {self.card.model_id}
        by_model = {v.model_id or v.number: v for v in versions if v.model_id not in excluded}
        distinct = sorted(by_model.values(), key=lambda version: version.number)
        return [v for v in distinct if predictions.is_usable(v, gate.skip_broken_baseline)]

    def _choose_photos(self) -> list[LeftOut]:
        seen, every_test = card.trained_hashes(self.model), self.encoded.captions.records("test")
        self.test = self.held_out.unseen(every_test, seen)
        seen = seen.union(*(card.trained_hashes(version.path) for version in self.baselines))
        fair = self.held_out.unseen(self.held_out.eval, seen)
        who = "the candidate or a model it is compared with"
        self.eval = self.held_out.scored(fair)
        self.selection = self.held_out.selection(fair) or self.eval[:1]
        if not self.eval:
            raise ShowtellError(
                f"No eval photo is left to evaluate on: {who} was trained on all of them, or on "
                "copies of them. Add new captioned photos."
            )
        return [
            LeftOut("test", len(every_test) - len(self.test), len(every_test), "the candidate"),
            LeftOut("eval", len(self.held_out.eval) - len(fair), len(self.held_out.eval), who),
        ]

    def _of_the_candidate(self) -> Evidence:
        kind = family(self.card.model)
        size = SMALLER_SIGNATURE_SAMPLE if self.card.cpu_precision else SIGNATURE_SAMPLE
        sample, scored = _requests(self.card, self.eval[:size]), self.captions["eval"]
        asked = self.model, sample, [each.text for each in scored], self.encoded, self._stored
        return Evidence(
            gate=self._gate,
            cut=(_cut_short(self.captions["eval"]), self.card.search["max_length"]),
            candidate=self._scored_on_both(self.model),
            from_photos=predictions.as_served(*asked),
            corrections=self._corrections(),
            references=sum(len(record.captions) for record in self.eval),
            few_references=kind.few_references,
            served_as=self.current.number if self.current and self._is_served else None,
            was_withdrawn=not self._is_served and self._was_withdrawn(),
            nearest=self.nearest,
            calibration=self.card.calibration,
            vocabulary=self._vocabulary() if kind.has_fixed_words else None,
            left_out=self._left_out,
        )

    def _with_shuffled_photos(self, evidence: Evidence) -> None:
        photos = (self.eval[n].hash for n in derangement(len(self.eval), random.Random(0)))
        records = [replace(record, hash=next(photos)) for record in self.eval]
        evidence.shuffled_photos = shuffled = self._scored(self.model, records)
        low, _ = self.scorer.paired_interval(
            evidence.candidate.captions, shuffled.captions, "cider"
        )
        if low <= 0:
            own, others = (self._likelihood(self.model, each) for each in (self.eval, records))
            evidence.photo_likelihood = likelihood.gains(own, others)

    def _add_tie_breakers(self, evidence: Evidence, served: Path) -> None:
        theirs, both = card.read_card(served), (self.model, served)
        now, then = map(card.trained_hashes, both)
        verdicts = self.card.data["verdicts"] - theirs.data.get("verdicts", 0)
        taught = self.card.taught_photos - theirs.taught_photos
        evidence.more_data = more_data(len(now - then), len(then - now), verdicts, taught)
        cut = max(_cut_short(self._caption(model, self.eval)) for model in both)
        misleads = likelihood.misleads(self.card, theirs, cut > len(self.eval) // 100)
        read = (self._likelihood(model, self.selection) for model in both)
        evidence.likelihood = misleads or likelihood.gains(*read)

    def _likelihood(
        self, model: Path, records: list[Record]
    ) -> tuple[likelihood.ReferenceIds, likelihood.LogProbs]:
        references = likelihood.ReferenceIds.for_model(model, records, self.encoded.backbone)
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

    def _scored(self, model: Path, records: list[Record]) -> ScoredModel:
        """Caption and score the eval `records`, whose photos may have been shuffled among them."""
        captions = [caption.text for caption in self._caption(model, records)]
        if not self.facts.values:
            return ScoredModel(captions, self.scorer)
        pairs = list(zip(captions, records, strict=True))
        facts = [[*self.facts.outcomes(c, r.labels).values()].count("right") for c, r in pairs]
        right = [is_right(c, r.captions, r.labels, self.facts) for c, r in pairs]
        return ScoredModel(captions, self.scorer, facts=facts, right=right)

    def _scored_on_both(self, model: Path, version: int | None = None) -> ScoredModel:
        """Score a model on the eval photos, and separately on those used to select models."""
        self._caption(model, self.eval + self.selection)  # stores both, in one Beam pipeline
        scored = self._scored(model, self.eval)
        captions = [caption.text for caption in self._caption(model, self.selection)]
        return replace(
            scored, version=version, selection=ScoredModel(captions, self._selection_scorer)
        )


def more_data(new: int, lost: int, verdicts: int, taught: int) -> int:
    """Return how many more human-captioned photos the new model trained on than the served one.

    `new` and `lost` count the photos that only the new, and only the served, model trained on.
    `verdicts` and `taught` are the increases in verdicts and in photos captioned by a teacher
    model.
    """
    new, lost = max(new - max(taught, 0), verdicts, 0), max(lost + min(taught, 0), 0)
    return new if new >= lost else new - lost


def _cut_short(captions: Sequence[Caption]) -> int:
    return sum(caption.reason == REASONS[CUT_SHORT] for caption in captions)


def _requests(about: card.ModelCard, records: Sequence[Record]) -> list[Request[str]]:
    return [Request(record.hash, context=record.context(about.context)) for record in records]
