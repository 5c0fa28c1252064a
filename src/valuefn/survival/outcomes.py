"""What a log shows to have come after any moment of an episode."""

import numpy as np

from valuefn.core.arrays import Floats
from valuefn.core.returns import lambda_returns
from valuefn.logs.timeline import Moments
from valuefn.logs.watch import Watch
from valuefn.survival.payoff import Payoff


def observed(now: Moments, watch: Watch, payoff: Payoff, grain: float = 0.0) -> tuple[Floats, Floats]:
    """What was earned after each moment while it was watched, and the discount on what came later still.

    That discount is 0 if the episode finished, or was watched for the whole horizon. Where times are whole
    days of length `grain`, the horizon's last day is the one before it.
    """
    line, watched = now.timeline, watch.until[now.episodes] - now.times
    within, rows_left = np.minimum(watched, payoff.horizon or np.inf), line.last[now.episodes] - now.places
    unseen = ~watch.finished[now.episodes] & (watched < (payoff.horizon or np.inf))
    discount = unseen * payoff.decay(within) * payoff.row_discount**rows_left
    if payoff.earned == "time":
        return payoff.accrued(within) * now.rates, discount
    assert line.rewards is not None
    if line.pays_at_end:
        ended = watch.finished[now.episodes] & (watched <= (payoff.horizon or np.inf) - grain / 2)
        return ended * payoff.decay(within) * line.rewards[line.last[now.episodes]], discount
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
        stop = now.times + payoff.horizon * (1 + 1e-12) - grain / 2
        earned -= after(np.maximum(line.latest(now.episodes, stop), now.places))
    return earned, discount


def completed(now: Moments, watch: Watch, payoff: Payoff, completions: Floats) -> Floats:
    """The return from each moment, given the value of each episode where it was last seen."""
    earned, discount = observed(now, watch, payoff)
    returns = earned + discount * completions[now.episodes]
    return np.minimum(returns, payoff.limit) if now.timeline.rates is None else returns
