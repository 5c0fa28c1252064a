"""Blank figures in the house style. Nothing here touches Matplotlib's global state."""

from typing import Any

from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, GREY = "#2563a8", "#d9730d", "#2f855a", "#7a8594"


def panel(height: float = 3.2, width: float = 4.8) -> Any:
    """The axes of a figure of their own. Two fit side by side on a page, and one can be read on a phone."""
    figure, (axes,) = panels(height=height)
    figure.set_figwidth(width)
    return axes


def panels(columns: int = 1, rows: int = 1, height: float = 3.4) -> tuple[Figure, list[Any]]:
    """A figure and its axes, row by row."""
    figure = Figure(figsize=(min(3.2 + 3.6 * columns, 12), height * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def literal(text: object, most: int = 40) -> str:
    """Users' text as a label: shortened, and never read as mathematics."""
    label = str(text)
    return (label if len(label) <= most else label[: most - 1] + "…").replace("$", r"\$")
