"""Giving a setting the default that the manual shows changes nothing."""

import re

import pytest

from pipeline.config import loading
from pipeline.home.folder import Home
from pipeline.resolve import resolve, size
from tests.needs import ROOT
from tests.pipeline.resolve.test_choice import FEW, FLICKR8K, serve
from trainer.registry import PRETRAINED

KINDS = ("cross_entropy", "self_critical", "fine_tune")


def documented():
    """Each key of docs/settings.md, the kind of phase that has it if any, and its default."""
    section, place, kind = "", "", None
    for line in (ROOT / "docs/settings.md").read_text().splitlines():
        if title := re.fullmatch(r"## (\w+)", line):
            section, place, kind = title[1], title[1], None
        elif title := re.fullmatch(r"### `(\w+)`.*?(?: of kind `(\w+)`)?", line):
            place, kind = f"{section}.{title[1]}", title[2]
        elif row := re.match(r"\| `(\w+)` \| `(.*?)`[ :]", line):
            yield f"{place}.{row[1]}", kind, row[2]


# These have no default of their own: they are required, or belong to an item of a list.
_REQUIRED = ("data.path", "tune.space.", "ensemble.members.", "kubeflow.tolerations.", "kind")
SETTINGS = [
    (key, kind, default)
    for key, kind, default in documented()
    if not key.startswith(_REQUIRED) and not key.endswith(_REQUIRED)
]


def test_the_manual_gives_a_default_for_every_setting():
    keys = [key for key in loading.known_keys() if key.count(".") == 1]
    nested = {"data.path", "kubeflow.mysql", "kubeflow.pod", "kubeflow.gpu"}
    assert set(keys) - nested <= {key for key, _, _ in SETTINGS}
    assert {kind for _, kind, _ in SETTINGS} == {None, *KINDS}


@pytest.mark.parametrize(
    "data, served",
    [(FEW, None), (FEW._replace(captions=1000), None), (FEW, PRETRAINED), (FLICKR8K, None)],
    ids=["pretrained", "two epochs", "adapts the prompt", "from scratch"],
)
def test_a_documented_default_changes_nothing(monkeypatch, tmp_path, data, served):
    monkeypatch.setattr(size, "measure", lambda *_: (data, True))
    if served:
        serve(tmp_path, served, settings={"model": {"adapt_prompt": True}})

    def resolved(*assignments):
        asked = loading.load(None, "photos", loading.parse_overrides(assignments))
        found = resolve(asked, Home(tmp_path))
        # Which settings are set is compared too, since a step could act on that.
        return found.config.model_dump(exclude_unset=True), found.to_remember

    phases = {kind: [f"train.phases=[{{kind: {kind}}}]"] for kind in KINDS} | {None: []}
    phases["fine_tune"].append("model.name=scratch")
    usual = {kind: resolved(*given) for kind, given in phases.items()}
    changed = []
    for key, kind, default in SETTINGS:
        assignment = f"{key.replace('phases.', 'phases.0.')}={default.strip(chr(34))}"
        if resolved(*phases[kind], assignment) != usual[kind]:
            changed.append(assignment)
    assert changed == []
