"""`analyze`: know where learning ends up before running it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from valuefn.core.settings import Share, convert
from valuefn.envs.source import Source
from valuefn.errors import InputError
from valuefn.exact.analysis import analyse
from valuefn.exact.result import Analysis, paragraphs
from valuefn.exact.truth import feature_matrix
from valuefn.methods.plan import Plan
from valuefn.models.env_model import EnvModel
from valuefn.models.load import model_of
from valuefn.online import assembly
from valuefn.online.experience import Experience
from valuefn.store import files
from valuefn.store.folder import MODEL, RESULT
from valuefn.store.inputs import files_named, files_of_runs
from valuefn.store.writer import writing
from valuefn.training.given import playable, read_policy
from valuefn.training.profile import profile_of

if TYPE_CHECKING:
    from valuefn.solver.analysis import SimulatorAnalysis


def analyze(
    problem: Any,
    features: Any = None,
    *,
    gamma: float | None = None,
    lam: float = 0.0,
    policy: Any = None,
    behaviour: Any = None,
    weighting: Any = None,
    on_policy: bool = False,
    env_args: dict[str, Any] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> "Analysis | SimulatorAnalysis":
    """Exact values, each method's fixed point, and the stability of TD(λ).

    `problem` is an MDP or its file, a toy-text or textbook environment, or a certainty-equivalence fit. The
    other arguments replace what it states, and mean what they do for `train`. For a small simulator,
    it gives the optimum, and the values of any `policy`.
    """
    with writing(out) as writer:
        if writer:
            named = problem if isinstance(problem, str) and problem in gym.registry else None
            runs = files_of_runs(None if named else problem, policy, behaviour)
            writer.claim("analyze", overwrite, inputs=runs + files_named(weighting, env_args))
        source = Source(_counted(problem), env_args)
        if source.simulated and source.simulator:
            if out or features or lam or behaviour is not None or weighting is not None or on_policy:
                raise InputError(
                    "For a simulator, analyze takes only --gamma, --policy and --env-arg. "
                    "To store its best policy, use train."
                )
            return _of_simulator(source, gamma, policy)
        if source.mdp is None:
            raise InputError(
                f"The transitions of {source.name} are not known. Give an MDP file, a vf.Simulator, a "
                "toy-text or textbook environment, or a certainty-equivalence fit."
            )
        if weighting is not None:
            source = Source(source.mdp.with_(weighting=weighting))
        policies = {"policy": read_policy(policy, source), "behaviour": read_policy(behaviour, source)}
        plan = Plan(features=features, gamma=gamma, on_policy=on_policy, **policies).fill(gamma=source.gamma)
        experience = Experience(plan, source, control=False, tabulate=True)
        if (mdp := experience.mdp) is None:
            raise InputError("A policy with memory cannot be analysed.")
        space, actions = source.observation_space, experience.actions
        design = assembly.make_design(plan, space, actions, False, mdp, lambda _: None)
        task = assembly.make_task(plan, design, mdp, experience.given)
        X = feature_matrix(mdp, design.map)
        analysis = analyse(mdp, X, task.initial, task.gamma, convert("lam", lam, Share), task.norm)
        if writer:
            settings = {"problem": source.name, "features": str(design.features), "gamma": task.gamma}
            writer.draft(settings | {"lam": lam})
            arrays = {"states": np.arange(mdp.states) + mdp.first_state, "path": analysis.path}
            files.write_bundle(writer / MODEL, files.Bundle({"kind": "analysis"}, arrays | analysis.fitted))
            files.write_json(writer / RESULT, analysis.to_json() | {"paragraphs": paragraphs(analysis)})
            writer.publish()
    return analysis


def _of_simulator(source: Source, gamma: float | None, policy: Any) -> "SimulatorAnalysis":
    from valuefn.solver import analysis

    plan, followed = Plan(gamma=gamma).fill(gamma=1.0), playable(policy, source)
    if getattr(followed, "remembers", False):
        raise InputError("A policy with memory cannot be analysed.")
    return analysis.analyse(plan.replace(endless=profile_of(plan, source, False).endless), source, followed)


def _counted(problem: Any) -> Any:
    """The MDP of a fit, or else the problem as it is."""
    if isinstance(problem, str | Path) and not Path(problem).is_dir():
        return problem
    from valuefn.models.log_model import LogModel  # it loads DuckDB, which other problems do not need

    model = model_of(problem)
    if isinstance(model, EnvModel):
        raise InputError("Of all models, only a fit with --method certainty-equivalence holds an MDP.")
    return model.mdp() if isinstance(model, LogModel) else problem
