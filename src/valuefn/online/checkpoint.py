"""The names under which a linear agent is stored. They are part of the file format.

Each function gives the live arrays, so writing to them restores the agent. Scratch space is left out.
"""

from valuefn.compiled import arrays_of
from valuefn.core.arrays import Arrays
from valuefn.core.bundle import nest
from valuefn.envs.world import Twin
from valuefn.online.agent import Agent
from valuefn.online.differential import Centred
from valuefn.online.double import Double
from valuefn.online.gradient import Resampled, Residual, TwoTimescale
from valuefn.online.recursive import Recursive
from valuefn.online.returns import Episodic, NStep, NStepBuffer
from valuefn.online.rule import Rule
from valuefn.online.traces import Emphasis, Trace, TrueOnline


def state_of(agent: Agent, twin: Twin | None, spare: Twin | None) -> Arrays:
    """All that the agent and its twins carry from one step to the next, less the empty arrays."""
    w, x, context = agent.w, agent.x, agent.context
    state = nest(
        weights={"base": w.base, "marks": w.marks, "listed": w.listed, "eligible": w.eligible},
        x={"where": x.where, "value": x.value, "used": x.used},
        rule=_rule(agent.rule),
        twin={"state": twin.state, "rng": twin.rng.state, "mask": twin.seen.mask} if twin else {},
        spare={"rng": spare.rng.state} if spare else {},
    )
    state |= arrays_of(w.shared, "trace") | arrays_of(agent.clock, "clock")
    state |= {"observation": context.seen.observation, "rng": context.rng.state}
    state |= {"memory": agent.memory.state, "allowed": agent.masks.allowed}
    return {name: array for name, array in state.items() if array.size}


def _rule(rule: Rule) -> Arrays:
    """A rule that is not listed here, such as the user's own, is stored under the names of its fields."""
    match rule:
        case Residual() | Resampled():
            return {}
        case Centred():
            return _rule(rule.rule) | {"rate": rule.rate}
        case Trace():
            return {"alpha/visits": rule.alpha.visits}
        case TrueOnline():
            return {"alpha/visits": rule.alpha.visits, "old": rule.old}
        case Emphasis():
            return {"alpha/visits": rule.alpha.visits, "inherited": rule.inherited}
        case Recursive():
            return {"transposed": rule.transposed, "z": rule.z}
        case TwoTimescale():
            return {"h": rule.h, "scale": rule.scale}
        case Double():
            return {"pair": rule.pair, "visits0": rule.alphas[0].visits, "visits1": rule.alphas[1].visits}
        case NStep() | Episodic():  # the first visits are only told apart within one call of `conclude`
            return nest(buffer=_buffer(rule.buffer))
    return {name.removeprefix("/"): array for name, array in arrays_of(rule).items()}


def _buffer(buffer: NStepBuffer) -> Arrays:
    own = {"alpha/visits": buffer.alpha.visits, "where": buffer.where, "value": buffer.value}
    return own | arrays_of(buffer.steps, "steps") | arrays_of(buffer.ring, "ring")
