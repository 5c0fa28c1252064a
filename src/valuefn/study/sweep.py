"""`sweep`: run every combination of some settings on many seeds."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym

from valuefn.core.seeds import derive
from valuefn.core.settings import Count, Natural, convert
from valuefn.envs.wrappers import WRAPPER, listed
from valuefn.errors import InputError
from valuefn.methods.plan import OWN
from valuefn.parallel.pool import Lost, Pool, open_pool
from valuefn.store import files, inventory, migrate
from valuefn.store.folder import RESULT, RUN_TABLE, SETTINGS, TABLE, Folder, path_of
from valuefn.store.writer import Writer, writing
from valuefn.study.grid import POLICIES, TASK, Grid, combinations, plain, values_of
from valuefn.study.journal import Journal, Key
from valuefn.study.problem import content_fingerprint, files_read, is_log, parts_in, stored_runs
from valuefn.study.results import Setting, Study, as_csv
from valuefn.study.trials import Measure, Workload, dry_run, failed, run_batch
from valuefn.training.given import code_named

Progress = Callable[[int, int], None]
"""Told how many runs are done, out of how many."""
_LARGEST_BATCH = 50
_MEASURES = {
    ("mean_return", True): "mean return while learning",
    ("mean_return", False): "return of the final greedy policy",
    ("reward_rate", True): "reward a step while learning",
    ("reward_rate", False): "reward a step of the final greedy policy",
    ("true_error", True): "mean true error while learning",
    ("true_error", False): "final true error",
}


def sweep(
    problem: Any,
    vary: Mapping[str, Any],
    *,
    runs: int = 10,
    measure: Measure = "curve",
    seed: int = 0,
    workers: int | None = None,
    ray: str | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    **settings: Any,
) -> Study:
    """Study `train` on an environment, or `fit` on a log. `settings` are those that stay fixed.

    `vary` gives each name its values, as a list or as text. If `out` holds this same study, only the runs
    that are missing are made. The result does not depend on `workers` or `ray`.
    """
    began, runs, seed = time.perf_counter(), convert("runs", runs, Count), convert("seed", seed, Natural)
    measure, workers = convert("measure", measure, Measure), convert("workers", workers, Count | None)
    lists = _lists(vary)
    grid = combinations(lists, runs)
    work = Workload(problem, settings, measure, is_log(problem, {*settings, *lists}), lists.get(TASK, ()))
    if work.fits and "callback" in settings:
        raise InputError("A callback follows train, and a study of a log runs fit. Leave it out.")
    if isinstance(problem, str | Path) and Path(problem).exists() and problem not in gym.registry:
        problem = Path(problem).resolve()
    stored = {"problem": problem, "vary": lists, "runs": runs, "measure": measure, "seed": seed}
    with writing(out) as writer:
        dry_run(work, grid)
        if writer:
            _open(writer, work, grid, stored | {"settings": settings}, overwrite)
        journal = Journal(writer)
        with open_pool(workers, ray) as pool:
            sent = work.packed(grid) if ray else work
            found, best, column = _Scheduler(sent, grid, runs, seed, pool, journal, progress).compare()
        name = _MEASURES.get((column, measure == "curve"), column.replace("_", " "))
        unit = "episode" if "episodes" in {*settings, *grid[0]} else "step"
        seconds, path = time.perf_counter() - began, writer.path if writer else None
        seeds = [derive(seed, "runs", run) for run in range(runs)]
        study = Study(name, _higher_is_better(column), unit, found, best, seconds, path, seeds)
        if writer:
            files.write_json(writer / RESULT, study.to_json(curves=True) | {"path": None})
            inventory.offer(writer / TABLE, study.to_csv())
            inventory.offer(writer / RUN_TABLE, as_csv(study.runs()))
            writer.publish()
    return study


def resume_sweep(run: Any, *, trust: bool = False, **where: Any) -> Study:
    """Finish the study in a folder. `where` may give `workers`, `ray` and `progress`.

    `trust` lets someone else's folder import the modules that it names.
    """
    for name in where.keys() - {"workers", "ray", "progress"}:
        raise InputError(f"A study goes on with its stored settings. To change {name}, start a new one.")
    folder = Folder.latest(run)
    if folder.job != "sweep":
        raise InputError(f"{path_of(run)} was written by {folder.job}, and holds no study.")
    stored = dict(folder.settings)
    if OWN in str(stored):
        raise InputError("This study used Python objects. Call sweep again as before, and it will resume.")
    folder.check_trusted(_code_named(stored), trust)
    fixed = stored.pop("settings")
    return sweep(**fixed, **stored, out=path_of(run), overwrite=False, **where)


def _lists(vary: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {name.strip().replace("-", "_"): values_of(given) for name, given in vary.items()}


def _code_named(stored: dict[str, Any]) -> list[str]:
    """The modules that a stored study would import, and any cluster that it would join."""
    problem, fixed, lists = stored["problem"], stored["settings"], _lists(stored["vary"])
    given = {name: [fixed.get(name), *lists.get(name, ())] for name in (*POLICIES, "ray")}
    envs = [] if is_log(problem, {*fixed, *lists}) else [problem, fixed.get(TASK), *lists.get(TASK, ())]
    clusters = filter(None, [*given["ray"], stored.get("ray")])
    options = [fixed, fixed.get("env_args", {}), *lists.get("env_args", ())]
    wrappers = [each.get(name) for each in options for name in ("wrapper", WRAPPER)]
    wrappers += [each for name, values in lists.items() if name.endswith("wrapper") for each in values]
    envs += [name for each in wrappers for name in listed(each)]
    parts = [part.name for part in parts_in(fixed, combinations(lists, 1))]
    return [*code_named(envs, given["policy"] + given["behaviour"]), *parts, *clusters]


def _open(writer: Writer, work: Workload, grid: Grid, stored: dict[str, Any], overwrite: bool) -> None:
    """Go on with this very study if the folder holds it, and otherwise start it."""
    stored = files.to_strict_json(plain(stored))
    fingerprint, inputs = content_fingerprint(work, grid), files_read(work, grid)
    if not overwrite and inventory.records(writer.path):
        held = [Folder.latest(writer.path), Folder.open(writer.path)]
        alike = [folder for folder in held if folder.settings == stored]
        for folder in alike:
            if folder.fingerprint == fingerprint or (
                not folder.fingerprint and migrate.same_study(folder / SETTINGS, inputs)
            ):
                writer.reopen(folder, stored, fingerprint=fingerprint)
                return
        if alike:
            raise InputError(
                f"{writer.path} holds a study with these settings, but its data or code has changed since. "
                "Choose another --out, or pass --overwrite."
            )
    writer.claim("sweep", overwrite, [TABLE, RUN_TABLE], inputs + stored_runs(work, grid))
    writer.start(stored, fingerprint=fingerprint)


def _higher_is_better(column: str) -> bool:
    return not column.endswith(("error", "cost"))


@dataclass(frozen=True)
class _Scheduler:
    """Hands the pool the runs that the journal lacks, in batches."""

    work: Workload
    grid: Grid
    runs: int
    seed: int
    pool: Pool
    journal: Journal
    progress: Progress | None

    def compare(self) -> tuple[list[Setting], Setting | None, str]:
        """Every setting, the best one on fresh seeds, and the name of what was measured."""
        found = self.measure(range(len(self.grid)), "runs")
        column = next((t["measures"] for t in self.journal.trials.values() if "measures" in t), "")
        if not (column or any(each.diverged for each in found)):
            raise InputError(f"Every run failed. {found[0].message}")
        sign = 1 if _higher_is_better(column) else -1
        sound = {k: each.mean for k, each in enumerate(found) if each.sound and each.mean is not None}
        rivals = sound and TASK not in self.grid[0]
        best = self.measure([max(sound, key=lambda k: sign * sound[k])], "fresh")[0] if rivals else None
        return found, best, column or "result"

    def measure(self, positions: Sequence[int], stream: str) -> list[Setting]:
        """The results of these settings. All get the same seeds, which sharpens comparisons."""
        keys = [[(position, stream, run) for run in range(self.runs)] for position in positions]
        missing = [[key for key in each if key not in self.journal.trials] for each in keys]
        size = min(sum(map(len, missing)) // (8 * self.pool.cores) + 1, _LARGEST_BATCH)
        batches = [each[k : k + size] for each in missing for k in range(0, len(each), size)]
        while batches:
            batches = self._run(batches)
        trials = ([self.journal.trials[key] for key in each] for each in keys)
        return [Setting.of(plain(self.grid[k]), each) for k, each in zip(positions, trials, strict=True)]

    def _run(self, batches: list[list[Key]]) -> list[list[Key]]:
        """Run the batches. Returns the runs to retry one by one, because their batch's process died."""
        tasks = [(self.grid[keys[0][0]], [derive(self.seed, *key[1:]) for key in keys]) for keys in batches]
        again: list[list[Key]] = []
        for position, trials in self.pool.map(run_batch, self.work, tasks):
            keys = batches[position]
            if not isinstance(trials, Lost):
                self.journal.add(dict(zip(keys, trials, strict=True)))
            elif len(keys) > 1:
                again += [[key] for key in keys]
            else:
                self.journal.add({keys[0]: failed(f"The run ended: {trials.reason}.")})
            if self.progress:
                self.progress(
                    len(self.journal.trials), (len(self.grid) + (TASK not in self.grid[0])) * self.runs
                )
        return again
