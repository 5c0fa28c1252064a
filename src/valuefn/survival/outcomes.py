"""What a log shows to have come after any moment of an episode."""

import numpy as np

from valuefn.core.arrays import Floats, Ints
from valuefn.core.returns import lambda_returns
from valuefn.logs.timeline import Moments
from valuefn.logs.watch import Watch
from valuefn.survival.attrition import Attrition
from valuefn.survival.payoff import Payoff


def observed(now: Moments, watch: Watch, payoff: Payoff) -> tuple[Floats, Floats]:
    """What was earned after each moment while it was watched, and the discount on what came later still.

    That discount is 0 if the episode finished, or was watched for the whole horizon.
    """
    line, watched = now.timeline, watch.until[now.episodes] - now.times
    within, rows_left = np.minimum(watched, payoff.horizon or np.inf), line.last[now.episodes] - now.places
    unseen = ~watch.finished[now.episodes] & (watched < (payoff.horizon or np.inf))
    discount = unseen * payoff.decay(within) * payoff.row_discount**rows_left
    if payoff.earned == "time":
        return payoff.accrued(within), discount
    assert line.rewards is not None
    fading = payoff.decay(np.diff(line.times, append=line.times[-1]).clip(min=0)) * payoff.row_discount
    fading[line.last] = 0.0
    onward = lambda_returns(line.rewards, fading, 0 * fading, np.ones(len(fading)))

    def after(places: np.ndarray) -> Floats:
        following = np.minimum(places + 1, line.last[now.episodes])
        rows = following - now.places - line.on_arrival
        weight = payoff.decay(
            (line.times[following] - now.times).clip(min=0)
        ) * payoff.row_discount ** rows.clip(min=0)
        return (following > places) * weight * onward[following]

    earned = after(now.places) + (0.0 if now.paid else line.rewards[now.places])
    if payoff.horizon:
        earned -= after(
            np.maximum(line.latest(now.episodes, now.times + payoff.horizon * (1 + 1e-12)), now.places)
        )
    return earned, discount


def completed(now: Moments, watch: Watch, payoff: Payoff, completions: Floats) -> Floats:
    """The return from each moment, given the value of each episode where it was last seen."""
    earned, discount = observed(now, watch, payoff)
    return np.minimum(earned + discount * completions[now.episodes], payoff.limit)


def within_horizon(now: Moments, watch: Watch, payoff: Payoff, attrition: Attrition) -> Floats:
    """The reward within the horizon after each moment: as it was seen, and forecast for the rest."""
    (earned, discount), (last, which) = observed(now, watch, payoff), _last_seen(now, watch)
    intensities = attrition.intensities(last)[:, 0]
    exposures = attrition.exposures(_unseen(now, watch, payoff), payoff)
    return earned + discount * np.einsum("mh,mh->m", intensities[which], exposures)


def drawn_within_horizon(
    now: Moments, watch: Watch, payoff: Payoff, attrition: Attrition, rng: np.random.Generator
) -> Floats:
    """The same, with a draw in place of the forecast."""
    (earned, discount), (last, which) = observed(now, watch, payoff), _last_seen(now, watch)
    return earned + discount * attrition.draws(last, which, _unseen(now, watch, payoff), payoff, rng)


def _last_seen(now: Moments, watch: Watch) -> tuple[Moments, Ints]:
    """When these moments' episodes were last watched, and which of those is each one's."""
    episodes, which = np.unique(now.episodes, return_inverse=True)
    return now.timeline.between(now.timeline.last[episodes], watch.until[episodes]), which


def _unseen(now: Moments, watch: Watch, payoff: Payoff) -> Floats:
    """How much of the horizon after each moment was not watched."""
    return ((payoff.horizon or np.inf) - (watch.until[now.episodes] - now.times)).clip(min=0)
