import pytest

from captions.storage.ledger import Ledger
from pipeline.home.folder import Home

LINES = [f"ab{n} line" for n in range(9)] + ["cd other"]


def flipped(data):
    return data[:30] + bytes([data[30] ^ 1]) + data[31:]


@pytest.mark.parametrize("name", ["ab", "ab.copy"])
@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:40], flipped])
def test_a_damaged_copy_loses_no_line_and_is_repaired(tmp_path, said, name, damage):
    Home(tmp_path).create()
    ledger = Ledger(tmp_path, "lines")
    ledger.add(LINES)
    path = ledger.folder / name
    path.write_bytes(damage(path.read_bytes()))
    assert sorted(ledger) == LINES and ledger.find("ab1") == ["ab1 line"]
    ledger.repair()
    assert f"{path} had lost lines" in said()
    (other,) = set(ledger.folder.glob("ab*")) - {path}
    other.unlink()
    assert sorted(ledger) == LINES
