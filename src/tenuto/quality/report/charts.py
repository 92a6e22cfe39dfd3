"""Curves, as coordinates for the page to draw."""

from dataclasses import dataclass

from tenuto.quality.history import History, Series
from tenuto.quality.scores import LABELS

WIDTH, HEIGHT = 360, 170
LEFT, RIGHT, TOP, BOTTOM = 52, 350, 22, 148

_DOTS_UP_TO = 30
_MOST_CHARTS = 60


@dataclass(frozen=True)
class Chart:
    """`target` is the height of the recordings' own score, where they have one."""

    title: str
    description: str
    points: list[tuple[float, float]]
    low: str
    high: str
    target: float | None

    @property
    def line(self) -> str:
        return " ".join(f"{x},{y}" for x, y in self.points)

    @property
    def dots(self) -> list[tuple[float, float]]:
        return self.points if len(self.points) <= _DOTS_UP_TO else []


def across(step: float, last_step: int) -> float:
    return round(LEFT + (RIGHT - LEFT) * min(step / max(last_step, 1), 1), 1)


def charts_of(history: History) -> dict[str, list[Chart]]:
    """By section. Rates, norms and timings are left to TensorBoard."""
    sections: dict[str, list[Chart]] = {"The voice": [], "Validation": [], "Training": []}
    for name, series in history.series.items():
        group, _, rest = name.partition("/")
        if not rest or "/" in rest:
            continue
        section, title, target = "Training", f"{group}: {rest}", None
        if group == "validation":
            section, title = "Validation", rest
            if rest in LABELS or rest == "shortfall":
                section, title = "The voice", LABELS[rest][0] if rest in LABELS else "Shortfall"
                target = history.series.get(f"validation/recordings/{rest}")
        if len(sections[section]) < _MOST_CHARTS:
            level = target.last if target else None
            sections[section].append(_chart(title, series, level, history.last_step))
    return {name: charts for name, charts in sections.items() if charts}


def _chart(title: str, series: Series, target: float | None, last_step: int) -> Chart:
    points = series.points
    values = [value for _, value in points] + ([] if target is None else [target])
    low, high = min(values), max(values)

    def up(value: float) -> float:
        share = (value - low) / (high - low) if high > low else 0.5
        return round(BOTTOM - 4 - (BOTTOM - TOP - 8) * share, 1)

    description = (
        f"From {series.first:.3g} to {series.last:.3g}; "
        f"lowest {series.lowest:.3g}, highest {series.highest:.3g}."
    )
    return Chart(
        title,
        description + ("" if target is None else f" The recordings have {target:.3g}."),
        [(across(step, last_step), up(value)) for step, value in points],
        f"{low:.3g}",
        f"{high:.3g}",
        None if target is None else up(target),
    )
