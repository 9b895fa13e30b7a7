from collections import Counter
from dataclasses import replace

from tests.trainer.pretrained.shop import job_for
from trainer.training.run import phase_folders, train
from trainer.training.warm_start import rehearsal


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
    seen = Counter(record.hash for record in rehearsal(job, history))
    assert [seen.pop(record.hash) for record in new] == [3, 3] and [*seen.values()] == [1] * 6
