from collections import Counter
from types import SimpleNamespace

from showtell.commands.caption_summary import _next_step


def suggested(home):
    given = SimpleNamespace(home=str(home), model="copy")
    return _next_step(given, Counter({"needs an audit": 3})).partition(": ")[2]


def test_an_audit_is_suggested_in_the_home_that_was_given(pushed_home):
    assert suggested(pushed_home) == f"showtell review --audit --home {pushed_home} --model copy"


def test_an_audit_is_not_suggested_in_a_folder_that_is_no_home(tmp_path):
    assert suggested(tmp_path / "none") == "showtell review --audit --home HOME --model copy"
