"""This module finds the rows of a shop's export that belong to one product."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from captions.readers.mappings.columns import pick, plain
from captions.readers.mappings.values import MISSING

HANDLES = ("handle", "urlhandle", "handleid")  # Shopify's and Wix's
# These columns identify a product, broadest first: a product has variants, and each has a SKU.
_KEYS = (
    *(*HANDLES, "itemgroupid", "parentsku", "parent"),
    *("productid", "productcode", "itemid", "sku", "variantsku"),
)
# Columns about one photo, and those that showtell adds. Another photo must not inherit them.
_OF_ONE_PHOTO = re.compile(
    r"image|img|photo|picture|caption|^alt$|alttext|^(showtell)*(confidence|decision|reason|source)$"
)


def product_of(row: Mapping[str, Any]) -> str:
    """Return a row's product id, or "". WooCommerce names a parent by its SKU or as `id:7`."""
    for name, prefix in _key_columns(tuple(row)):
        value = str(row[name]).strip()
        if value.strip("-0. ") and value.lower() not in MISSING:
            return prefix + value
    return ""


def carried_down(labels: Sequence[dict[str, str]], products: Iterable[str]) -> None:
    """Fill empty cells from a product's first row, except in columns that vary within products."""
    firsts: dict[str, dict[str, str]] = {}
    later = [
        (row, first)
        for row, product in zip(labels, products, strict=True)
        if product and (first := firsts.setdefault(product, row)) is not row
    ]
    varying = {name for row, first in later for name in row if row[name] != first.get(name)}
    for row, first in later:
        for name in first:
            if name not in varying and not _OF_ONE_PHOTO.search(plain(name)):
                row.setdefault(name, first[name])


@lru_cache(maxsize=256)
def _key_columns(names: tuple[str, ...]) -> list[tuple[str, str]]:
    found = {key: name for key in (*_KEYS, "id") if (name := pick(names, None, [key]))}
    if not {"parent", "sku"} <= found.keys():  # outside a shop, a parent may be a whole collection
        found = {key: name for key, name in found.items() if key not in ("parent", "id")}
    return [(name, "id:" if key == "id" else "") for key, name in found.items()]
