"""Chart axes. Coordinates are percentages of the chart's size, so charts scale to any screen."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

MAX_TICK_INTERVALS = 5  # per axis; more tick labels do not fit on a phone screen


@dataclass(frozen=True)
class Axis:
    """A linear axis from the first tick to the last."""

    ticks: tuple[float, ...]
    upward: bool = False  # inverts coordinates, because SVG's y axis points down

    def normalize_value(self, value: float) -> float:
        """Map `value` to [0, 1], clamping it to the axis."""
        return min(1, max(0, (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])))

    def format_position(self, value: float) -> str:
        """Return the SVG coordinate of `value`."""
        return f"{1 - self.normalize_value(value) if self.upward else self.normalize_value(value):.2%}"

    def format_length(self, start: float, end: float) -> str:
        """Return the SVG length from `start` to `end`."""
        return f"{self.normalize_value(end) - self.normalize_value(start):.2%}"


def build_axis(values: Iterable[float], min_step: float, upward: bool = False) -> Axis:
    """Return an axis with round ticks that covers `values`, with a step of at least `min_step`."""
    values = list(values)
    low, high = min(values), max(values)
    while True:
        for step in (min_step, 2 * min_step, 5 * min_step):
            first, last = math.floor(round(low / step, 6)), math.ceil(round(high / step, 6))
            if first == last:
                first, last = (first - 1, last) if first else (0, 1)
            if last - first <= MAX_TICK_INTERVALS:
                return Axis(tuple(round(tick * step, 9) for tick in range(first, last + 1)), upward)
        min_step *= 10
