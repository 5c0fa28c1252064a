"""How much is left to gain in a compiled simulator: the gap to the optimum, or else what look-ahead finds."""

from contextlib import suppress
from typing import Any

from valuefn.core.seeds import derive
from valuefn.envs.source import Source
from valuefn.exact.process import Unsettled
from valuefn.methods.plan import Plan
from valuefn.models.env_model import EnvModel
from valuefn.scoring.lookahead import Lookahead
from valuefn.scoring.score import Score
from valuefn.solver.solution import EFFORT, Solution, if_small

_LEAST_EFFORT = 4_000_000
_LOOKAHEAD_STEPS = 2_000_000
"""The most. A shorter run spends half as many as its own."""
_HORIZON = 256
_RUN, _WARM_UP = 2000, 1000
"""The most steps in the episodes from which states are drawn, and in an endless one's warm-up."""


def left_to_gain(model: EnvModel, source: Source, plan: Plan, score: Score, steps: int) -> dict[str, Any]:
    """The keys of a run's result. The run has taken `steps`, and the work here is in proportion."""
    twins = source.twins(model.actions) if source.simulated and plan.twin else None
    twin: Any = twins and twins(0)
    if not twin or twin.bypassed[0] or plan.objective is None:
        return {}
    if solution := if_small(plan, source, min(max(steps, _LEAST_EFFORT), EFFORT)):
        return {
            "optimum": solution.optimum,
            "gap": solution.gap(_exact_score(solution, model, score)),
            "states": len(solution.q),
            "draws": solution.draws,
        }
    if model.remembers or plan.require or not model.acting.is_compiled:
        return {}
    rate = score.reward_rate if plan.objective == "rate" else None
    lookahead = Lookahead(
        model, twin, source.limit, _HORIZON, plan.gamma or 0.0, rate, derive(plan.seed, "left")
    )
    warm_up = 0 if rate is None else min(score.warm_up, _WARM_UP)
    gain = lookahead.gain(_RUN, warm_up, min(steps // 2, _LOOKAHEAD_STEPS))
    return {"lookahead_gain": gain.mean, "lookahead_gain_interval": gain.interval}


def _exact_score(solution: Solution, model: EnvModel, played: Score) -> float:
    """Of a policy that acts on the state alone. Any other has only the score that was `played`."""
    if not (model.remembers or model.epsilon):
        with suppress(Unsettled):
            return solution.worth_of(model).score
    return played.headline
