"""One HTML page that needs no script and no network."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jinja2

from chaos.report.summary import Point, Summary

WIDTH, HEIGHT = 1040, 170  # Of a plot, inside its axes.


class Chart(NamedTuple):
    title: str
    ticks: dict[str, float]  # Heights, by label.
    lines: dict[str, str]  # SVG paths, by label.


def _round_steps(most: float, count: int) -> list[float]:
    """About `count` round numbers from 0 on, of which the last is at least `most`."""
    most = max(most, 1)
    unit = 10.0 ** math.floor(math.log10(most / count))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * count >= most)
    return [step * index for index in range(math.ceil(most / step) + 1)]


def render(summary: Summary) -> str:
    def x(seconds: float) -> float:
        return round(WIDTH * min(seconds / max(summary.seconds, 1), 1), 1)

    def path(value: Callable[[Point], float | None], share: Callable[[float], float]) -> str:
        commands, drawing = [], False
        for point in summary.timeline:
            if (measured := value(point)) is not None:
                commands.append(
                    f"{'L' if drawing else 'M'}{x(point.at)} {HEIGHT * (1 - share(measured)):.1f}h0"
                )
            drawing = measured is not None
        return "".join(commands)

    rates = _round_steps(max(max(point.confirmed, point.delivered) for point in summary.timeline), 4)
    decades = math.ceil(math.log10(max(100, *(point.worst_ms or 0 for point in summary.timeline))))

    def linear(rate: float) -> float:
        return rate / rates[-1]

    def logarithmic(milliseconds: float) -> float:
        return math.log10(max(milliseconds, 1)) / decades

    charts = [
        Chart(
            "Messages a second",
            {f"{rate:,g}": HEIGHT * (1 - linear(rate)) for rate in rates},
            {
                "confirmed": path(lambda p: p.confirmed, linear),
                "delivered": path(lambda p: p.delivered, linear),
            },
        ),
        Chart(
            "Milliseconds from publish to confirm",
            {f"{10**power:,}": HEIGHT * (1 - power / decades) for power in range(decades + 1)},
            {
                "median": path(lambda p: p.median_ms, logarithmic),
                "worst": path(lambda p: p.worst_ms, logarithmic),
            },
        ),
    ]
    times = [each for each in _round_steps(summary.seconds, 12) if each <= summary.seconds]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    template = templates.get_template("page.html")
    return template.render(run=summary, charts=charts, times=times, x=x, width=WIDTH, height=HEIGHT)
