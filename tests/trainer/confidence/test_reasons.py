import re
import shlex

import pytest

from showtell import cli
from trainer.confidence.reasons import EXPLANATIONS, explain

SUGGESTING = [code for code, text in EXPLANATIONS.items() if re.search(r"`showtell \w+ ", text)]


@pytest.mark.parametrize("reason", SUGGESTING)
def test_a_suggested_command_parses_and_names_the_home(reason):
    home = r"/srv/my \1 home"
    commands = [shlex.split(each)[1:] for each in explain(reason, home).split("`")[1::2]]
    [(name, *arguments)] = [words for words in commands if len(words) > 1]
    assert cli.showtell.commands[name].make_context(name, arguments).params["home"] == home
    assert explain(reason, None) == EXPLANATIONS[reason]
