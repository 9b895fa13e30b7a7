import resource

import pytest

from captions.storage import lines


def test_a_torn_line_takes_no_other_with_it(tmp_path):
    path = tmp_path / "lines"
    lines.append(path, ["a café", "b torn"])
    path.write_bytes(path.read_bytes()[:-3])
    lines.append(path, ["b later"])
    assert lines.read(path) == ["a café", "b later"]
    assert lines.read(path, "b") == ["b later"]
    assert lines.read(tmp_path / "missing") == []


@pytest.mark.parametrize("count", [20, 20_000])
def test_a_write_that_only_partly_fits_is_an_error(tmp_path, count):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="File too large"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
            lines.append(tmp_path / "lines", ["a line"] * count)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_cache_drops_damage_once_and_all_lines_under_another_title(tmp_path, said):
    path = tmp_path / "new" / "cache"
    assert lines.open_cache(path, "one") == [] and not said()
    lines.append(path, ["kept", "changed"])
    path.write_bytes(path.read_bytes().replace(b"changed", b"chanted"))
    assert lines.open_cache(path, "one") == ["kept"] and "is damaged" in said()
    assert b"chanted" not in path.read_bytes()
    assert lines.open_cache(path, "two") == [] and path.read_bytes() == b"two"
