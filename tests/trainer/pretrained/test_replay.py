from collections import Counter
from dataclasses import replace

import pytest

from components.artifacts.cache_key import digest
from tests.trainer.pretrained.shop import job_for
from trainer.export.saved_model import export
from trainer.settings import SearchSettings
from trainer.stored import card
from trainer.training.run import phase_folders, train, warm_or_cold
from trainer.training.warm_start import replay_records


def test_a_warm_start_learns_what_changed_and_only_a_sample_of_the_rest(
    tiny_smolvlm, context_model, tmp_path
):
    job = job_for(tiny_smolvlm, tmp_path)
    corrected, *others = job.train
    new = [replace(corrected, captions=["Puma Men sandal"]), job.eval[0]]
    changes = {"warm_start": True, "epochs": 3, "warm_start_steps": 0, "batch_size": 4}
    settings = job.settings.changed(changes, "train")
    job = replace(job, train=new + others, settings=settings, warm_start=context_model)
    train(job)
    history = phase_folders(job)[-1].result().history
    assert history.new_hashes == [record.hash for record in new] and history.steps == 3
    seen = Counter(record.hash for record in replay_records(job, history))
    assert [seen.pop(record.hash) for record in new] == [3, 3] and [*seen.values()] == [1] * 6


@pytest.mark.long
def test_auto_is_warm_only_until_a_third_is_added_or_anything_else_changes(
    tiny_smolvlm, tmp_path, no_graph
):
    base = job_for(tiny_smolvlm, tmp_path)
    quick = base.settings.changed({"warm_start": "auto", "max_steps": 1}, "train")
    photos, served = base.train, None

    def job(records, **changes):
        key = digest([base.digest_of(each) for each in records])
        made = replace(base, train=records, warm_start=served, checkpoints=tmp_path / key)
        made = replace(made, settings=quick.changed(changes, "train"))
        return made if "warm_start" in changes else warm_or_cold(made)

    def is_warm(records, **changes):
        return job(records, **changes).settings.warm_start

    def serve(records):
        train(made := job(records))
        settings = {"model": made.spec.settings.model_dump(exclude={"weights"})}
        about = {"settings": settings | {"train": made.settings.model_dump()}}
        export(made, SearchSettings(), folder := tmp_path / f"model{len(records)}", about)
        return folder

    assert not is_warm(photos[:30])
    served = first = serve(photos[:30])
    assert is_warm(photos[:31]) and is_warm(photos[:40]) and not is_warm(photos[:41])
    train(job(photos[1:35], warm_start=True))  # which `auto` must not take for its own
    assert not is_warm(photos[1:35])
    assert not is_warm([replace(photos[0], captions=["Puma Men sandal"]), *photos[1:35]])
    assert not is_warm(photos[:35], learning_rate=0.001)

    served = serve(photos[:35])
    assert card.read_card(served).warm_started_from == card.read_card(first).model_id
    assert is_warm(photos[:35]) and not is_warm(photos[:30])  # each is trained already
    assert is_warm(photos[:40]) and not is_warm(photos[:41])  # counted from the cold start
