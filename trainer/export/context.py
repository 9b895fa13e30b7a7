"""This module turns the table cells given with each photo into prompt text, inside the graph."""

from collections.abc import Sequence

import tensorflow as tf

from captions.limits import MAX_CONTEXT_BYTES
from captions.text.context import as_text
from captions.text.tokenizer import GLUE

# These patterns do what `captions.text.tokenizer.clean` does, except for normalising accents.
_INVISIBLE = r"\x1b\[[\p{Nd};]*m|[^\P{Cf}\x{200b}-\x{200d}]|" + GLUE
_BLANK = r"[\p{Z}\p{Cc}\x{200b}]+"


def context_texts(columns: Sequence[str], values: tf.Tensor) -> tf.Tensor:
    """Clean each photo's table cells and join them into one prompt text, in TensorFlow ops."""
    values = tf.strings.unicode_transcode(values, "UTF-8", "UTF-8", "ignore")
    values = tf.strings.regex_replace(values, _INVISIBLE, "")
    values = tf.strings.strip(tf.strings.regex_replace(values, _BLANK, " "))
    fits = tf.reduce_all(tf.strings.length(values) <= MAX_CONTEXT_BYTES)
    limit = f"A value of context may have {MAX_CONTEXT_BYTES} bytes at most"
    with tf.control_dependencies([tf.Assert(fits, [limit])]):
        values = tf.ensure_shape(values, [None, len(columns)])
    lines = tf.constant([as_text({name: ""}) + " " for name in columns]) + values
    return tf.strings.reduce_join(tf.strings.regex_replace(lines, " $", ""), 1)
