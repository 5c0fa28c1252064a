"""Recursive LSTD(λ): the least-squares answer after every step, at O(n²) a step."""

from typing import NamedTuple

from valuefn.compiled import part, vectorised
from valuefn.core.arrays import Floats
from valuefn.core.schedules import Ramp
from valuefn.online.rule import Step
from valuefn.online.traces import td_error
from valuefn.online.weights import Weights


@vectorised
def _add(total: Floats, vector: Floats, times: float) -> None:
    for i in range(len(total)):
        total[i] += times * vector[i]


@part
class Recursive(NamedTuple):
    """With d = x − γ'x' and B = A⁻¹: K = Bz / (1 + dᵀBz), w += Kδ, B −= K dᵀB.

    `transposed` holds Bᵀ, so that the two O(n²) loops run along its rows.
    """

    lam: Ramp
    transposed: Floats
    z: Floats
    gain: Floats

    def update(self, w: Weights, step: Step) -> None:
        delta, size, z, gain = td_error(w, step), len(self.z), self.z, self.gain
        fading = step.ratio * step.previous_discount * self.lam.at(step.time)
        for i in range(size):
            z[i], gain[i] = fading * z[i] if abs(z[i]) > 1e-100 else 0.0, 0.0
        step.x.add_to(z, step.ratio * step.interest)
        for j in range(size):
            if z[j] != 0:
                _add(gain, self.transposed[j], z[j])
        divisor = 1 + step.x.dot(gain) - step.discount * step.x_next.dot(gain)
        for j in range(size):
            w.base[j] += gain[j] * delta / divisor
            row = self.transposed[j]
            weight = (step.x.dot(row) - step.discount * step.x_next.dot(row)) / divisor
            if weight != 0:
                _add(row, gain, -weight)

    def conclude(self, w: Weights) -> None:
        for i in range(len(self.z)):
            self.z[i] = 0.0
