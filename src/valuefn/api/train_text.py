"""A training run's result in plain words, from its JSON."""

from typing import Any

from valuefn.core.words import is_bounded, number, with_interval
from valuefn.scoring.score import DRIFTING, gain_text

_RETURNS = "mean_return", "interval"
_RATES = "reward_rate", "reward_rate_interval"


def answer(result: dict[str, Any]) -> list[str]:
    """What a run found and how far to trust it."""
    steps, rated = f"{result['steps']:,} steps", "reward_rate" in result
    if result["status"] == "diverged":
        return [f"Learning broke down after {steps}, so there is no usable model.", result["message"]]
    if "true_error" in result:
        return [f"After {steps}, the values are typically {result['true_error']:.3g} from the true ones."]
    if "mean_return" not in result:
        return [f"The run is {result['status']}, after {steps}. It was not scored."]
    score, interval = (result[name] for name in (_RATES if rated else _RETURNS))
    found = [f"The policy earns {number(score)} {result.get('unit', 'a step' if rated else 'an episode')}"]
    found[0] += (
        f" (95% interval {number(interval[0])} to {number(interval[1])})." if is_bounded(interval) else "."
    )
    if not result.get("steady", True):
        found.append(DRIFTING)
    found.append(gain_text(result) if "verdict" in result else beside_simple_policies(result))
    made = "was solved" if is_solved(result) else "learned"
    trust = f"It {made} from {steps}, and was scored on seeds that played no part in learning or choosing it."
    return [" ".join([*found, *limits(result)]).strip(), f"{trust} {outlook(result)}".strip()]


def is_solved(result: dict[str, Any]) -> bool:
    method = result.get("settings", {}).get("method")
    return isinstance(method, dict) and method["name"] == "exact"


def limits(result: dict[str, Any]) -> list[str]:
    """A sentence on each limit of `--require`."""
    words = {"met": "is met", "broken": "is BROKEN", "cannot tell": "is too close to call"}
    return [
        f"The limit {limit} {words[each['verdict']]}: the mean is "
        f"{with_interval(each['mean'], each['interval'], '95% interval ')}."
        for limit, each in result.get("requirements", {}).items()
    ]


def beside_simple_policies(result: dict[str, Any]) -> str:
    """The comparison with random play and with the best constant action."""
    random = result.get("random_reward_rate" if "reward_rate" in result else "random_return")
    if random is None:
        return ""
    constant = result.get("constant_verdict")
    always = (
        constant
        and f"always taking action {result['constant_action']}, at {number(result['constant_return'])}"
    )
    if constant == "worse":
        return f"It is worse than {always}. Random play gets {number(random)}."
    if not result["learned"]:
        return f"It does not clearly beat random play, at {number(random)}."
    beyond = {"better": f", and {always}", "cannot tell": f", but not {always}", None: ""}[constant]
    return f"It has learned to beat random play, at {number(random)}{beyond}."


def outlook(result: dict[str, Any]) -> str:
    """How much is left to gain, what the learning curve shows, and any advice."""
    left, curve = _left_to_gain(result), None
    if result.get("rising"):
        curve = "The learning curve was still rising."
    elif result.get("learned") and not left:
        curve = "The learning curve has levelled off, which does not show that no policy is better."
    return " ".join(filter(None, [left, curve, result.get("advice")]))


def _left_to_gain(result: dict[str, Any]) -> str | None:
    if "optimum" in result:
        gap, within = result["gap"], " within the limits" if "requirements" in result else ""
        place = f"is {abs(gap):.2%} {'short of' if gap > 0 else 'beyond'} it" if gap else "attains it"
        how = "every draw enumerated" if result["draws"] == "enumerated" else "their draws sampled"
        what = "discounted return" if result["settings"]["objective"] == "discounted" else "score"
        best = f"The best possible {what}{within} is {number(result['optimum'])}"
        return f"{best}, from all {result['states']:,} states with {how}. The policy {place}."
    if "lookahead_gain" not in result:
        return None
    low, high = result["lookahead_gain_interval"]
    if low is not None and low > 0:
        gain = with_interval(result["lookahead_gain"], (low, high), "95% interval ")
        return f"There is more to gain: one more step of look-ahead would add about {gain}."
    return "One more step of look-ahead found no clear gain, which does not show that no policy is better."
