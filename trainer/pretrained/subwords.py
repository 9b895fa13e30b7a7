"""This module implements byte-level BPE in standard TensorFlow ops, so a SavedModel can take text.

The text must have no consecutive spaces or line breaks.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from captions.text.context import NO_TOKEN

# GPT-2's pre-tokenization pattern, with each digit separate. Merges stay inside one piece.
_PIECE = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+|\p{N}| ?[^ \n\p{L}\p{N}]+|[ \n]"
_NEVER = 2**30  # the rank of a pair that is not merged


def encode(
    texts: tf.Tensor, ids_of: Mapping[bytes, int], merges: Sequence[tuple[bytes, bytes]]
) -> tf.Tensor:
    """Tokenize a batch of texts to padded ids with BPE. `merges` must be in order of rank."""
    size = max(ids_of.values()) + 1
    rows = [
        (ids_of[a] * size + ids_of[b], rank, ids_of[a + b]) for rank, (a, b) in enumerate(merges)
    ]
    pairs, ranks, merged = map(tf.constant, np.array([*sorted(rows), (size**2, _NEVER, 0)]).T)

    pieces = tf.strings.split(tf.strings.regex_replace(texts, _PIECE, "\\0\t"), "\t")
    letters = tf.strings.bytes_split(pieces.values)
    of_byte = tf.constant([ids_of.get(bytes([n]), NO_TOKEN) for n in range(256)], tf.int64)
    ids = tf.gather(
        of_byte, tf.cast(tf.io.decode_raw(letters.values, tf.uint8, fixed_length=1)[:, 0], tf.int32)
    )
    is_known = ids != NO_TOKEN  # the vocabulary lacks a few bytes, which the library drops too

    def merge(ids: tf.Tensor, piece: tf.Tensor, _: tf.Tensor) -> tuple:
        """Apply one BPE merge in each word. `piece` says which word each of `ids` is in."""
        wanted = ids * size + tf.pad(ids[1:], [[0, 1]])
        place = tf.searchsorted(pairs, wanted)
        is_inside = tf.pad(piece[:-1] == piece[1:], [[0, 1]])
        rank = tf.where(
            is_inside & (tf.gather(pairs, place) == wanted), tf.gather(ranks, place), _NEVER
        )
        count = tf.size(ids, tf.int64)
        order = rank * count + tf.range(count)
        chosen = (order == tf.gather(tf.math.segment_min(order, piece), piece)) & (rank < _NEVER)
        ids, stays = tf.where(chosen, tf.gather(merged, place), ids), ~tf.pad(chosen[:-1], [[1, 0]])
        return ids[stays], piece[stays], tf.reduce_any(chosen)

    start = ids[is_known], letters.value_rowids()[is_known], tf.size(ids) > 0
    ids, piece, _ = tf.while_loop(lambda *state: state[2], merge, start)
    photo = tf.gather(pieces.value_rowids(), piece)
    found = tf.RaggedTensor.from_value_rowids(ids, photo, tf.size(texts, tf.int64), validate=False)
    return tf.cast(found.to_tensor(NO_TOKEN), tf.int32)
