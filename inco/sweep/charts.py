"""The report's charts, each as an image that needs no file."""

import base64
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "font.size": 9,
    "legend.frameon": False,
    "svg.hashsalt": "inco",  # the same results give the same file
    "text.parse_math": False,  # a setting may hold dollar signs
}
NAMED = 10  # the most series that colours can tell apart
CURVE_POINTS = 200
CURVES = {"loss": "loss", "accuracy": "pairs ranked right"}


@contextmanager
def styled(width: float, height: float) -> Iterator[Figure]:
    with matplotlib.rc_context(STYLE):
        yield Figure(figsize=(width, height), layout="constrained")


def trade_off(points: Mapping[str, tuple[float, float]]) -> str:
    """From each label's consistency weight and reward."""
    with styled(9, 3.4) as figure:
        axes = figure.subplots()
        if len(points) <= NAMED:
            for label, point in points.items():
                axes.plot(*point, "o", label=label)
            figure.legend(loc="outside right upper")
        else:
            axes.plot(*zip(*points.values(), strict=True), "o")
        for label, point in points.items() if len(points) <= 4 * NAMED else ():
            number = label.partition(":")[0]
            axes.annotate(number, point, xytext=(5, 3), textcoords="offset points", size=8)
        axes.set(xlabel="consistency weight", ylabel="reward")
        axes.margins(0.12)
        return _image(figure)


def frontier(auto: Mapping[str, Any]) -> str:
    """The prefixes that `prefix=auto` has tried, with their intervals."""
    with styled(7, 3.4) as figure:
        axes = figure.subplots()
        for point in auto["frontier"]:
            x, y = point["weight"], point["reward"]
            colour = "C1" if point["prefix"] == auto["prefix"] else "C0"
            axes.hlines(y, point["weight_low"], point["weight_high"], colour, alpha=0.4)
            axes.vlines(x, point["reward_low"], point["reward_high"], colour, alpha=0.4)
            axes.plot(x, y, "o", color=colour)
            label = f"k={point['prefix']}" + (", chosen" if colour == "C1" else "")
            axes.annotate(label, (x, y), xytext=(5, 4), textcoords="offset points")
        axes.axvline(auto["least_weight"], color="grey", linestyle="--")
        axes.set(xlabel="consistency weight", ylabel="reward")
        return _image(figure)


def training_curves(histories: Mapping[str, Sequence[Mapping[str, float]]]) -> str:
    with styled(9, 3.4) as figure:
        for axes, (name, title) in zip(figure.subplots(1, 2), CURVES.items(), strict=True):
            for label, history in histories.items():
                steps = history[:: math.ceil(len(history) / CURVE_POINTS)]
                values = [step["step"] for step in steps], [step[name] for step in steps]
                axes.plot(*values, label=label, linewidth=1.2, marker="." * (len(steps) < 20))
            axes.set(xlabel="step", ylabel=title)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if len(histories) <= NAMED:
            figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
        return _image(figure)


def _image(figure: Figure) -> str:
    figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
