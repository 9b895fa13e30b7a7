"""This module runs SigLIP 2, which embeds photos and texts in one space, to check captions."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
from safetensors import safe_open
from tokenizers import Tokenizer

from trainer.encoders import TowerSizes, siglip
from trainer.encoders.layers import Layers
from trainer.model.backbone import PHOTO_TOWER
from trainer.pretrained.files import TOKENIZER
from trainer.pretrained.weights import FrozenWeights, LoadedWeights, bound

_TEXT_TOWER = "text_model."
_HEAD_WIDTH = 64
_TEXTS_AT_ONCE = 16


def photo_tower(path: Path, weights: FrozenWeights, side: int) -> Callable[[tf.Tensor], tf.Tensor]:
    """Return a function that turns a batch of photos' pixels into SigLIP image embeddings."""
    sizes = _sizes(path, PHOTO_TOWER)
    network = partial(siglip.photo_vectors, sizes=sizes, prefix=PHOTO_TOWER)
    encode = bound(network, weights, [1, sizes.pixels, sizes.pixels, 3])
    # Resizing is written as two matrix products, because ONNX has no antialiased resize.
    identity = tf.eye(side)[:, :, None]
    shrink = tf.image.resize(identity, [side, sizes.pixels], antialias=True)[:, :, 0].numpy()

    def vectors(pixels: tf.Tensor) -> tf.Tensor:
        for length in (side, sizes.pixels):  # the rows, and then the columns
            pixels = tf.reshape(tf.transpose(pixels, [0, 2, 3, 1]), [-1, side])
            pixels = tf.reshape(tf.matmul(pixels, shrink), [-1, length, 3, sizes.pixels])
            pixels = tf.transpose(pixels, [0, 1, 3, 2])
        return tf.cast(encode(pixels), tf.float32)

    return vectors


def text_vectors(path: Path, texts: Sequence[str]) -> np.ndarray:
    sizes, tokenizer = (
        _sizes(path, _TEXT_TOWER),
        Tokenizer.from_file(str(path.with_name(TOKENIZER))),
    )
    length = sizes.side**2
    tokenizer.enable_padding(length=length)  # as in its training, since it pools the last position
    tokenizer.enable_truncation(length)
    ids = np.array([each.ids for each in tokenizer.encode_batch([t.lower() for t in texts])])
    with safe_open(path, "np") as file:  # read only the rows needed from the 800 MB table
        table = file.get_slice(f"{_TEXT_TOWER}embeddings.token_embedding.weight")
        used, places = np.unique(ids, return_inverse=True)
        embedded = np.array([table[int(token)] for token in used], np.float32)

    def network(layers: Layers, tokens: tf.Tensor) -> tf.Tensor:
        return siglip.text_vectors(layers, tokens, sizes, _TEXT_TOWER)

    encode = bound(network, LoadedWeights(path, "float32"), [1, length, sizes.width])
    batches = np.array_split(places.reshape(ids.shape), math.ceil(len(ids) / _TEXTS_AT_ONCE))
    return np.concatenate([encode(tf.constant(embedded[batch])) for batch in batches])


def width(path: Path) -> int:
    return _sizes(path, PHOTO_TOWER).width


def _sizes(path: Path, tower: str) -> TowerSizes:
    """Infer the sizes of SigLIP's vision or text `tower` from the weights file at `path`."""
    with safe_open(path, "np") as file:
        names = [name for name in list(file.keys()) if name.startswith(tower)]
        shapes = {name.removeprefix(tower): file.get_slice(name).get_shape() for name in names}
    tokens, width = shapes["embeddings.position_embedding.weight"]
    patch = shapes.get("embeddings.patch_embedding.weight", [1])[-1]
    return TowerSizes(
        width=width,
        hidden=shapes["encoder.layers.0.mlp.fc1.bias"][0],
        blocks=sum(name.endswith("layer_norm1.bias") for name in shapes),
        heads=max(1, width // _HEAD_WIDTH),
        patch=patch,
        pixels=patch * math.isqrt(tokens),
    )
