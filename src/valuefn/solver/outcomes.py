"""Listing the outcomes of one step of a compiled simulator, with their chances.

The step's draws follow a script, and the scripts run through all the values of each draw like an odometer.
So each outcome is a box of quantiles, whose volume is its chance. A discrete draw says where its side of the
box ends. For `rng.random()`, the *cuts* at which the outcome changes are found by probing and bisection.
"""

from typing import NamedTuple

import numpy as np

from valuefn.compiled import copy_into, inline, part, scalars, stepping
from valuefn.compiled.numpy_internals import split_mix
from valuefn.compiled.rng import Rng, make_rng, mixed
from valuefn.compiled.scripts import END, MOST_DRAWS, QUANTILE, SMOOTH, blank_script
from valuefn.core.arrays import Array, Bools, Floats, Ints
from valuefn.envs.program import COUNTDOWN
from valuefn.envs.simulated import Simulated

SOUND, CUT, CONTINUOUS, FAILED = range(4)
"""How listing goes: well; a cut was added, so begin again; the draws cannot be listed; the step failed."""
_TAIL = 1e-9
"""A discrete draw's last value takes in the rest of its tail, once that is this unlikely."""
_MOST_CUTS = 512
_PRECISION = 2.0**-44
"""Of a cut. A box's far side is probed this far inside."""


@part
class Odometer(NamedTuple):
    twin: Simulated
    """Its draws follow `script`."""
    script: Floats
    lows: Floats
    highs: Floats
    """By draw, the sides of the present box."""
    smooth: Bools
    probe: Floats
    cuts: Floats
    """By draw, in order, and ending in 1. They are kept from step to step, since thresholds recur."""
    counts: Ints
    """Of the cuts, besides the 1."""
    rng: Rng
    now: Array
    """The `status`, and the number of `draws` in the present box."""

    def begin(self) -> None:
        self.lows[:] = 0.0
        self.now[0]["status"] = SOUND

    def forget_cuts(self) -> None:
        self.counts[:] = 0
        self.cuts[:, 0] = 1.0

    def turn(self) -> bool:
        """Move to the next box. False if there is none."""
        for draw in range(self.now[0]["draws"] - 1, -1, -1):
            if self.highs[draw] < 1:
                self.lows[draw] = self.highs[draw]
                return True
            self.lows[draw] = 0.0
        return False


def odometer(twin: Simulated) -> Odometer:
    script = blank_script()
    twin = twin._replace(bit_generator=split_mix(twin.rng, script), tally=twin.tally.copy())
    twin.work[COUNTDOWN] = np.inf
    return Odometer(
        twin=twin,
        script=script,
        lows=np.zeros(MOST_DRAWS),
        highs=np.ones(MOST_DRAWS),
        smooth=np.zeros(MOST_DRAWS, bool),
        probe=np.zeros(MOST_DRAWS),
        cuts=np.ones((MOST_DRAWS, _MOST_CUTS + 1)),
        counts=np.zeros(MOST_DRAWS, np.int64),
        rng=make_rng(0, "probes"),
        now=scalars(status=np.int64, draws=np.int64),
    )


@stepping
def outcome(odometer: Odometer, state: Floats, request: int, probes: float) -> float:
    """Leave the twin at the present box's outcome, and return its chance. Check the `status` afterwards.

    Over all the boxes, about this many `probes` look for cuts that the boxes' own sides do not show.
    """
    lows, highs, now = odometer.lows, odometer.highs, odometer.now[0]
    now["draws"] = draws = _run(odometer, state, request, lows)
    chance, any_smooth = 1.0, False
    for draw in range(draws):
        end = odometer.script[draw, END]
        odometer.smooth[draw] = smooth = end == SMOOTH
        if smooth:
            highs[draw] = odometer.cuts[draw, _cut_above(odometer, draw, lows[draw])]
        else:
            highs[draw] = end if chance * (1 - end) > _TAIL else 1.0
        chance *= highs[draw] - lows[draw]
        any_smooth |= smooth
    if any_smooth:
        _check_box(odometer, state, request, int(probes * chance + odometer.rng.uniform()))
    return chance


@stepping
def _run(odometer: Odometer, state: Floats, request: int, quantiles: Floats) -> int:
    """Take the step at these quantiles, and count its draws."""
    twin, script = odometer.twin, odometer.script
    for draw in range(MOST_DRAWS):
        script[draw, QUANTILE] = quantiles[draw]
    script[MOST_DRAWS, 0] = 0
    twin.rng.state[0] = 0
    copy_into(twin.state, state)
    if not twin.unchecked(request):
        odometer.now[0]["status"] = FAILED
    draws = int(script[MOST_DRAWS, 0])
    if twin.rng.state[0] or draws > MOST_DRAWS:  # a sampler that follows no script has used the generator
        odometer.now[0]["status"] = CONTINUOUS
    return min(draws, MOST_DRAWS)


@stepping
def _signature(odometer: Odometer, state: Floats, request: int, quantiles: Floats) -> np.uint64:
    """A hash of all that comes of the step at these quantiles."""
    twin, key = odometer.twin, np.uint64(_run(odometer, state, request, quantiles))
    key = mixed(mixed(key, twin.result().reward), twin.result().terminated)
    for number in twin.state:
        key = mixed(key, number)
    for number in twin.named:
        key = mixed(key, number)
    for draw in range(int(min(odometer.script[MOST_DRAWS, 0], MOST_DRAWS))):
        key = mixed(key, odometer.script[draw, END])
    return key


@stepping
def _check_box(odometer: Odometer, state: Floats, request: int, probes: int) -> None:
    """Add a cut unless the outcome is the same at the far side of each draw, and at some points inside."""
    lows, highs, probe, now = odometer.lows, odometer.highs, odometer.probe, odometer.now[0]
    own = _signature(odometer, state, request, lows)
    for trial in range(now["draws"] + probes):
        copy_into(probe, lows)
        for draw in range(now["draws"]):
            if not odometer.smooth[draw] or (trial < now["draws"] and draw != trial):
                continue
            width = max(highs[draw] - lows[draw] - 2 * _PRECISION, 0.0)
            probe[draw] += width if draw == trial else width * odometer.rng.uniform()
            if _signature(odometer, state, request, probe) != own:
                _bisect(odometer, state, request, draw, own)
                return
    _run(odometer, state, request, lows)


@inline
def _bisect(odometer: Odometer, state: Floats, request: int, draw: int, own: np.uint64) -> None:
    """Add a cut between the box's near side, whose outcome is `own`, and the probe."""
    probe, now = odometer.probe, odometer.now[0]
    low, high = odometer.lows[draw], probe[draw]
    while high - low > _PRECISION:
        probe[draw] = (low + high) / 2
        if _signature(odometer, state, request, probe) == own:
            low = probe[draw]
        else:
            high = probe[draw]
    cuts, place = odometer.cuts[draw], _cut_above(odometer, draw, high)
    for later in range(odometer.counts[draw], place - 1, -1):
        cuts[later + 1] = cuts[later]
    cuts[place] = high
    odometer.counts[draw] += 1
    if now["status"] == SOUND:
        now["status"] = CUT if odometer.counts[draw] < _MOST_CUTS else CONTINUOUS


@inline
def _cut_above(odometer: Odometer, draw: int, quantile: float) -> int:
    place = 0
    while odometer.cuts[draw, place] <= quantile:
        place += 1
    return place
