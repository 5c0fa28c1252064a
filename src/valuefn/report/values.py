"""Pictures of a value function and its policy, in whichever way suits the states."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib import colormaps

from valuefn.core.arrays import Floats, Ints
from valuefn.features.actions import Actions
from valuefn.features.inputs import Axes, Axis, count_states
from valuefn.features.table import all_states
from valuefn.models.env_model import EnvModel
from valuefn.report.figures import BLUE, GREY, literal

_POINTS = 80
_MOST_STATES = 20_000
_MOST_ROWS = 200


@dataclass(frozen=True)
class ValuePlot:
    """Some states, their values and their greedy actions. `grid` is the states' shape, if they form one."""

    axes: Axes
    states: Floats
    grid: tuple[int, ...]
    values: Floats
    choices: Ints | None
    actions: Actions
    truth: Floats | None
    visited: Floats | None
    """The states that the policy met."""

    @classmethod
    def of(cls, model: EnvModel) -> Self | None:
        """None if the model keeps no typical states, as for images."""
        if not (typical := model.typical()):
            return None
        axes, visited = typical[0], model.visited
        sample = typical[1] if visited is None else _around(visited, typical[1])
        if len(axes) <= 2:
            ticks = [_ticks(axis, seen, len(axes)) for axis, seen in zip(axes, sample.T, strict=True)]
            states = np.stack(np.meshgrid(*ticks, indexing="ij"), axis=-1).reshape(-1, len(axes))
            grid = tuple(map(len, ticks))
        elif visited is not None:
            states, grid = visited, ()
        else:
            states, grid = all_states(axes) if 0 < count_states(axes) <= _MOST_STATES else sample, ()
        values, choices = model.survey(states)
        truth = model.true_values
        truth = truth if truth is not None and truth.shape == values.shape else None
        untouched = (values == 0) & (len(grid) == 2) & (not count_states(axes))
        values = np.where(untouched | ~(np.abs(values) < 1e100), np.nan, values)
        return cls(axes, states, grid, values, choices, model.actions, truth, visited)

    @property
    def caption(self) -> str:
        policy = "" if self.choices is None else ", and the policy is its best"
        text = f"The values are the run's last{policy}."
        if np.isnan(self.values).any():
            text += " Nothing was learned about the blank states."
        if not self.grid:
            met = " that the policy met" * (self.visited is not None)
            text += f" Each dot is a state{met}, placed by the two inputs on which its value depends most."
        elif self.visited is not None:
            text += " Black marks are the states that the policy met."
        return text

    def plot(self, values: Any, policy: Any = None) -> None:
        self._show(values, self.values, "Value", "viridis")
        if self.truth is not None:
            values.plot(self.states[:, 0], self.truth, "--", color=GREY, label="true")
            values.legend(frameon=False)
        if policy and self.choices is not None:
            actions = self.actions
            labels = actions.coordinates[:, 0] if len(actions.axes) == 1 else np.arange(len(actions))
            few = len(labels) <= 10 and not actions.continuous
            colours = colormaps["coolwarm" if len(labels) <= 3 or not few else "turbo"].resampled(len(labels))
            half = (labels[-1] - labels[0]) / max(len(labels) - 1, 1) / 2 or 0.5
            chosen = np.where(np.isnan(self.values), np.nan, labels[self.choices])
            limits = {"vmin": labels[0] - half, "vmax": labels[-1] + half}
            self._show(policy, chosen, "Greedy action", colours, labels if few else None, **limits)

    def _show(self, panel: Any, shown: Any, title: str, cmap: Any, ticks: Any = None, **limits: Any) -> None:
        across, up = (0, len(self.axes) - 1) if self.grid else self._most_informative()
        x, y = self.states[:, across], self.states[:, up]
        panel.set(title=title, xlabel=literal(self.axes[across].name))
        if len(self.axes) == 1:
            style = "." if limits or (self.axes[0].category and self.truth is None) else ".-"
            panel.plot(x, shown, style, color=BLUE, ms=6 if len(x) <= 64 else 2, label="learned")
            if self.visited is not None:
                panel.plot(
                    np.unique(self.visited),
                    0 * np.unique(self.visited),
                    "k|",
                    transform=panel.get_xaxis_transform(),
                )
            if ticks is not None:
                panel.set_yticks(ticks)
            return
        if self.grid:
            drawn = panel.pcolormesh(*(a.reshape(self.grid) for a in (x, y, shown)), cmap=cmap, **limits)
            if self.visited is not None:
                panel.scatter(*np.unique(self.visited, axis=0).T, s=3, c="black", alpha=0.6, linewidths=0)
        else:
            drawn = panel.scatter(x, y, c=shown, s=9, cmap=cmap, linewidths=0, **limits)
        panel.set_ylabel(literal(self.axes[up].name))
        panel.figure.colorbar(drawn, ax=panel, ticks=ticks)

    def _most_informative(self) -> tuple[int, int]:
        """The two inputs whose deciles explain the most of the values' variance."""
        values = np.nan_to_num(self.values)
        values = values - values.mean()

        def explained(column: Floats) -> float:
            group = np.searchsorted(np.quantile(column, np.linspace(0.1, 0.9, 9)), column)
            return float((np.bincount(group, values) ** 2 / np.maximum(np.bincount(group), 1)).sum())

        first, second = sorted(np.argsort([explained(column) for column in self.states.T])[-2:])
        return int(first), int(second)

    def rows(self) -> list[dict[str, Any]]:
        """The values as a table, if the states are discrete and few."""
        if not 0 < count_states(self.axes) <= _MOST_ROWS:
            return []
        rows = []
        for state, k in zip(*np.unique(self.states, axis=0, return_index=True), strict=True):
            row: dict[str, Any] = {axis.name: int(v) for axis, v in zip(self.axes, state, strict=True)}
            row["value "] = float(self.values[k])
            if self.truth is not None:
                row["true value "] = float(self.truth[k])
            if self.choices is not None:
                row["greedy action "] = str(self.actions.choices[self.choices[k]])
            rows.append(row)
        return rows


def _around(visited: Floats, sample: Floats) -> Floats:
    """The states that the policy met, and a sample of others that is held within half their range of them."""
    low, high = visited.min(axis=0), visited.max(axis=0)
    margin = np.where(high > low, (high - low) / 2, np.inf)
    return np.vstack([sample.clip(low - margin, high + margin), visited])


def _ticks(axis: Axis, seen: Floats, dimensions: int) -> Floats:
    most = _POINTS if dimensions > 1 else _MOST_STATES if axis.levels else 400
    if axis.levels:
        return np.unique(np.linspace(axis.low, axis.high, min(axis.levels, most)).round())
    low, high = (seen.min(), seen.max()) if axis.open or not axis.bounded else (axis.low, axis.high)
    return np.linspace(low, high, most)
