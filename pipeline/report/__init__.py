"""A run's report: one HTML file that opens offline."""

from pathlib import Path

from pipeline.home import Home


def path_of(home: Home, run_id: str) -> Path:
    return home.runs / run_id / "report.html"


def write(home: Home, run_id: str) -> Path:
    return path_of(home, run_id)
