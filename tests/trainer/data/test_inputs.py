import itertools

import numpy as np

from trainer.data.inputs import Batches, Corpus, stored_features
from trainer.model.words import END, UNKNOWN, WordTokenizer


def batches_of(job, **options):
    corpus = Corpus(job.train, WordTokenizer(job.spec.words))
    options = {"batch_size": 24, "seed": [0], **options}
    return corpus, Batches(corpus, stored_features(job.features, True), **options)


def take(batches, count, first=0):
    return list(itertools.islice(batches.dataset(first).as_numpy_iterator(), count))


def pairs(batches):
    """Each real caption, with its photo."""
    return [
        (photo, caption[: caption.index(END) + 1])
        for batch in batches
        for photo, captions, weights in zip(
            batch["index"], batch["tokens"].tolist(), batch["weight"], strict=True
        )
        for caption, weight in zip(captions, weights, strict=True)
        if weight
    ]


def test_an_epoch_holds_every_caption_once_with_its_features_and_little_padding(job):
    corpus, batches = batches_of(job)
    epoch = take(batches, batches.steps_per_epoch)
    assert sorted(pairs(epoch)) == sorted(zip(corpus.photo_of, corpus.flat, strict=True))
    assert sum(batch["tokens"].size for batch in epoch) < 1.1 * corpus.lengths.sum()
    hashes = [corpus.hashes[photo] for photo in epoch[0]["index"]]
    assert np.array_equal(epoch[0]["vector"], job.features.vectors(hashes))
    assert np.array_equal(epoch[0]["grid"], job.features.grids(hashes))


def test_the_order_follows_the_seed_and_the_epoch_and_can_be_joined_anywhere(job):
    _, batches = batches_of(job)
    steps = batches.steps_per_epoch
    whole = take(batches, steps + 5)
    assert pairs(take(batches, 8, first=steps - 3)) == pairs(whole[steps - 3 :])
    assert pairs(whole[:5]) != pairs(whole[steps:])
    assert pairs(whole[:5]) != pairs(take(batches_of(job, seed=[1])[1], 5))


def test_batches_by_photo_fill_spare_places_with_weightless_captions(job):
    corpus, batches = batches_of(job, per_photo=7)
    epoch = take(batches, batches.steps_per_epoch)
    assert epoch[0]["tokens"].shape[1] == 7
    assert sorted(pairs(epoch)) == sorted(zip(corpus.photo_of, corpus.flat, strict=True))


def test_a_word_spelt_like_a_special_token_is_still_a_word():
    assert WordTokenizer(["dog", "<end>"]).look_up(["<end>", "cat", "<start>"]) == [
        4,
        UNKNOWN,
        UNKNOWN,
    ]
