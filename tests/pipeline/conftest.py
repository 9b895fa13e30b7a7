import json
import shutil

import pytest

from tests.pipeline.markup import MARKUP, MARKUP_NAME
from tests.runs import run


@pytest.fixture(scope="session")
def marked_up_run(scenes, pushed_home, tmp_path_factory):
    """A rejected second run, with attention, whose names, captions and labels all hold markup."""
    folder = tmp_path_factory.mktemp("marked-up")
    data, lines = folder / "data", []
    data.mkdir()
    for number, line in enumerate((scenes / "metadata.jsonl").read_text().splitlines()):
        row, name = json.loads(line), f"{MARKUP_NAME}{number}.jpg"
        shutil.copy(scenes / row["file_name"], data / name)
        captions = [f"{MARKUP} {text}" for text in row["caption"]]
        lines.append(json.dumps(row | {"file_name": name, "caption": captions, MARKUP: MARKUP}))
    (data / "metadata.jsonl").write_text("\n".join(lines))
    (data / f"{MARKUP_NAME} uncaptioned.jpg").touch()
    settings = ["decoder.name=attention", "vocabulary.keep_case=true", "search.max_length=40"]
    home = shutil.copytree(pushed_home, folder / "home")
    return run(data, home, *settings, "train.epochs=3", "gate.min_bleu4=101")
