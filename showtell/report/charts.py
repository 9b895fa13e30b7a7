"""Compute the positions of a line chart's points and ticks, which a template draws as SVG.

A plotting library is not used because matplotlib is far slower, and triples the charts' size.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

WIDTH, HEIGHT = 330, 190
LEFT, RIGHT, TOP, BOTTOM = 38, 312, 10, 154  # the plot's edges
MAX_POINTS = 200

_STEPS = 4  # the most intervals between ticks, before the range is rounded outwards


class Series(NamedTuple):
    name: str
    style: str  # a class in report.css
    points: Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    title: str
    x_name: str
    series: list[Series]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    marks: list[float]
    stride: int  # only one point in this many is drawn
    judged: float | None
    size: tuple[int, int] = (WIDTH, HEIGHT)


class _Axis:
    def __init__(self, values: list[float], start: int, end: int, least_step: float) -> None:
        low, high = min(values), max(values)
        rough = max((high - low or abs(high) / 10 or 1) / _STEPS, least_step)
        power = 10 ** math.floor(math.log10(rough))
        step = next(m * power for m in (1, 2, 5, 10) if m * power >= rough)
        first, last = math.floor(low / step), math.ceil(high / step)
        self._ticks = [n * step for n in range(first, max(last, first + 1) + 1)]
        self._start, self._end = start, end

    def place(self, value: float) -> float:
        share = (value - self._ticks[0]) / (self._ticks[-1] - self._ticks[0])
        return round(self._start + share * (self._end - self._start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        thousands = self._ticks[-1] >= 10_000
        return [
            (self.place(tick), f"{tick / 1000:g}k" if thousands and tick else f"{tick:g}")
            for tick in self._ticks
        ]


def chart(
    title: str,
    x_name: str,
    series: Sequence[Series],
    marks: Sequence[float] = (),
    judged: float | None = None,
    least_step: float = 1,
) -> Chart | None:
    """Lay out a line chart, or return None if it has no points.

    Vertical lines are drawn at the x values `marks`, and at `judged`, the evaluated checkpoint's
    step. `least_step` is the smallest gap between ticks on the x axis.
    """
    finite = [s._replace(points=[p for p in s.points if math.isfinite(p[1])]) for s in series]
    points = [point for each in finite for point in each.points]
    if not points:
        return None
    ruled = [] if judged is None else [judged]
    across = _Axis([x for x, _ in points] + ruled, LEFT, RIGHT, least_step)
    up = _Axis([y for _, y in points], BOTTOM, TOP, least_step=0.01)
    stride = math.ceil(max(len(each.points) for each in finite) / MAX_POINTS)
    placed = [
        # Thinned from the end, so that the last point is always there.
        each._replace(points=[(across.place(x), up.place(y)) for x, y in each.points[::-stride]])
        for each in finite
        if each.points
    ]
    rules = [across.place(mark) for mark in marks]
    at = None if judged is None else across.place(judged)
    return Chart(title, x_name, placed, across.ticks(), up.ticks(), rules, stride, at)
