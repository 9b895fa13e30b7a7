"""The `context` input of an exported graph: a value [P, columns] for each column of each photo."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from captions.limits import MAX_CONTEXT_BYTES
from captions.text.context import Values, as_text, contradicts_by
from captions.text.tokenizer import GLUE

# As `captions.text.tokenizer.clean`, but for its one spelling of accents, which no stock op gives.
_INVISIBLE = r"\x1b\[[\p{Nd};]*m|[^\P{Cf}\x{200b}-\x{200d}]|" + GLUE
_BLANK = r"[\p{Z}\p{Cc}\x{200b}]+"


class Columns(NamedTuple):
    names: Sequence[str]
    known: Values

    def texts(self, values: tf.Tensor) -> tf.Tensor:
        """[P]: `captions.text.context.as_text`, of values as any client may send them."""
        values = _cleaned(values)
        fits = tf.reduce_all(tf.strings.length(values) <= MAX_CONTEXT_BYTES)
        limit = f"A value of context may have {MAX_CONTEXT_BYTES} bytes at most"
        with tf.control_dependencies([tf.Assert(fits, [limit])]):
            values = tf.ensure_shape(values, [None, len(self.names)])
        lines = tf.constant([as_text({name: ""}) + " " for name in self.names]) + values
        return tf.strings.reduce_join(tf.strings.regex_replace(lines, " $", ""), 1)

    def are_empty(self, values: tf.Tensor) -> tf.Tensor:
        """[P, columns]"""
        return _cleaned(values) == ""

    def are_contradicted(self, captions: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        """[P, K], for captions [P, K]."""

        def of_one(photo: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            own = dict(zip(self.names, tf.unstack(photo[1], len(self.names)), strict=True))
            return contradicts_by(tf.strings.regex_replace, photo[0], own, self.known)

        lowered = tuple(tf.strings.lower(texts, "utf-8") for texts in (captions, _cleaned(values)))
        return tf.map_fn(of_one, lowered, fn_output_signature=tf.TensorSpec([None], tf.bool))


def _cleaned(values: tf.Tensor) -> tf.Tensor:
    values = tf.strings.unicode_transcode(values, "UTF-8", "UTF-8", "ignore")
    values = tf.strings.regex_replace(values, _INVISIBLE, "")
    return tf.strings.strip(tf.strings.regex_replace(values, _BLANK, " "))
