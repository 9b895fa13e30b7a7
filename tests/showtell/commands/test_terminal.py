import io
import logging
import os
import pty
import subprocess
import sys
from types import SimpleNamespace

from showtell.commands import terminal

SCRIPT = """
import os, pathlib, sys
from captions import progress
from showtell.commands import terminal
with terminal.showing_progress(), terminal.redirect_output(pathlib.Path(sys.argv[1])):
    os.write(1, b"noise on 1"), os.write(2, b"noise on 2")
    progress.advance("Counting [bold]", 1, 2)
    progress.say("halfway")
    progress.advance("Counting [bold]", 2, 2)
"""


def test_a_terminal_gets_bars_and_the_log_gets_the_noise(tmp_path):
    reader, writer = pty.openpty()
    command = [sys.executable, "-c", SCRIPT, tmp_path / "log"]
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run(command, stdout=writer, stderr=writer, env=environment, check=True)
    screen, log = os.read(reader, 1 << 16).decode(), (tmp_path / "log").read_text()
    assert "Counting [bold]" in screen and "halfway" in screen and "noise" not in screen
    assert all(text in log for text in ("noise on 1", "noise on 2", "halfway"))


def test_text_cannot_steer_the_terminal_or_break_a_table(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.StringIO())
    terminal.show_table(["name"], [["a|b\n\x1b[2J"]])
    assert sys.stdout.getvalue().splitlines()[2] == "| a\\|b \ufffd[2J |"


def test_a_log_gets_a_line_with_the_time_left_even_while_nothing_moves(monkeypatch):
    clock, log = SimpleNamespace(now=0), io.StringIO()
    monkeypatch.setattr(terminal, "time", SimpleNamespace(monotonic=lambda: clock.now))
    display = terminal._Display(log)
    moves = {0: ("Step", 0, None), 25: ("Encoding", 0, 100), 55: ("Encoding", 10, 100)}
    moves |= {70: ("Encoding", 100, 100), 90: ("Step", 0, 0)}
    for clock.now in range(200):
        if clock.now in moves:
            display.emit(logging.makeLogRecord({"bar": moves[clock.now]}))
        display.tick()
    assert log.getvalue().splitlines() == [
        "Step: working, 21 s so far",
        "Encoding: 0 of 100, 17 s so far",
        "Encoding: 10 of 100, about 4 min left",
        "Step: working, 84 s so far",
    ]
