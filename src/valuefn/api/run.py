"""`Run`: what `train` and `resume` return."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from valuefn.api import train_text
from valuefn.api.result import Result
from valuefn.envs.source import Source
from valuefn.methods.plan import GIVEN, Plan
from valuefn.models.env_model import EnvModel
from valuefn.scoring.score import Score
from valuefn.store import curve as curves, files, inventory
from valuefn.store.folder import CURVE, MODEL, PICTURE, REPORT, RESULT
from valuefn.store.inputs import files_named, files_of_runs
from valuefn.store.writer import Writer, writing
from valuefn.training.history import Row
from valuefn.training.verdict import Verdict


@dataclass(frozen=True)
class Run(Result):
    """How a training run ended."""

    job: ClassVar[str] = "train"
    status: str
    """`finished`, `diverged` or `interrupted`."""
    steps: int
    episodes: int
    seconds: float
    """Spent learning: not compiling, evaluating or saving."""
    message: str | None
    verdict: Verdict | None
    """For control, how the best policy does on fresh seeds, beside the baseline or the simplest policies."""
    env_steps: int
    """Every step of the environment, for probing and scoring too."""
    best_step: int | None
    path: Path | None
    plan: Plan = field(repr=False)
    rows: tuple[Row, ...] = field(repr=False)
    model: EnvModel = field(repr=False)
    source: Source = field(repr=False)

    @cached_property
    def curve(self) -> curves.Curve:
        return curves.from_rows(self.rows)

    @property
    def score(self) -> Score | None:
        return self.verdict.score if self.verdict else None

    @property
    def learned(self) -> bool | None:
        """Whether it clearly beats random play, and no constant action beats it. None if not scored."""
        return self.verdict.learned if self.verdict else None

    @property
    def optimum(self) -> float | None:
        """The best possible score, if the simulator is small enough to solve."""
        return self.verdict.findings.get("optimum") if self.verdict else None

    @property
    def gap(self) -> float | None:
        """The policy's distance below the optimum, as a share of it."""
        return self.verdict.findings.get("gap") if self.verdict else None

    def answer(self) -> list[str]:
        return train_text.answer(self.to_json())

    def save(self, out: str | Path, overwrite: bool = False) -> Path:
        """Write a run folder. It lacks what `resume` needs, which only `out=` keeps."""
        with writing(out) as writer:
            assert writer
            runs = files_of_runs(*(getattr(self.plan, name) for name in GIVEN))
            writer.claim("train", overwrite, [CURVE], inputs=runs + files_named(self.plan.env))
            writer.draft(self.plan.to_json())
            self.write(writer)
            writer.publish()
            return writer.path

    def write(self, writer: Writer) -> None:
        """Write the model, the result and the curve into a folder that is held."""
        stored, facts = self.model.bundle(), {"diverged": bool(self.message), "curve": self.rows}
        result = {k: v for k, v in self.to_json().items() if k not in ("settings", "path")}
        files.write_bundle(writer / MODEL, replace(stored, data=stored.data | facts))
        files.write_json(writer / RESULT, result | {"env": self.source.name})
        for outdated in (PICTURE, REPORT):
            inventory.withdraw(writer / outdated)
        inventory.offer(writer / CURVE, curves.to_csv(self.curve))

    def to_json(self) -> dict[str, Any]:
        names = "status", "steps", "env_steps", "episodes", "seconds", "message", "best_step", "path"
        score = self.verdict.score.to_json() | self.verdict.to_json() if self.verdict else {}
        score |= {"evaluation_episodes": score.pop("episodes")} if score else {}
        errors = {name: column[-1] for name, column in self.curve.items() if name.endswith("error")}
        own = {name: getattr(self, name) for name in names}
        return own | score | errors | {"settings": self.plan.to_json()}

    def __str__(self) -> str:
        counts = f"{self.steps:,} steps and {self.episodes:,} episodes"
        lines = [f"{self.status.capitalize()}: {counts} in {self.seconds:.2f} s of learning."]
        if self.plan.method and self.plan.method.name == "exact":
            lines = [f"Solved by dynamic programming, from {self.steps:,} steps of the simulator."]
        if self.score:
            kept = (
                f"The best policy is that of step {self.best_step:,}. " if self.best_step is not None else ""
            )
            lines.append(f"{kept}{self.score}")
            if epsilon := self.model.epsilon:
                lines.append(f"The greedy policy gets stuck, so it acts at random {epsilon:.0%} of the time.")
            result = self.to_json()
            lines += train_text.limits(result)
            lines.append(f"{train_text.beside_simple_policies(result)} {train_text.outlook(result)}".strip())
        if "true_error" in self.curve:
            error = self.curve["true_error"][-1]
            lines.append(f"Root mean squared error against the true values: {error:.4g}.")
        return "\n".join([*lines, *filter(None, [self.message])])


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run. `run` holds what was learned, and its folder can be resumed."""

    def __init__(self, run: Run) -> None:
        self.run = run
