"""`sweep`: run every combination of some settings on many seeds."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from valuefn.cluster import Lost, Pool, open_pool
from valuefn.errors import InputError
from valuefn.logs.settings import Columns
from valuefn.plan import OWN
from valuefn.seeds import derive
from valuefn.settings import Count, Natural, convert
from valuefn.store import files
from valuefn.store.folder import RESULT, RUNS, SETTINGS, TABLE, Folder
from valuefn.study.grid import combinations, plain, values_of
from valuefn.study.journal import Journal, Key
from valuefn.study.results import Setting, Study
from valuefn.study.trials import Job, Measure, rehearse, run_batch

Progress = Callable[[int, int], None]
"""Told how many runs are done, out of how many."""
_LOG_SUFFIXES = {".csv", ".tsv", ".txt", ".parquet", ".jsonl", ".ndjson"}
_LARGEST_BATCH = 50
_MEASURES = {
    ("mean_return", True): "mean return while learning",
    ("mean_return", False): "return of the final greedy policy",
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
    lists = {name.strip().replace("-", "_"): values_of(given) for name, given in vary.items()}
    grid = combinations(lists, runs)
    job = Job(problem, settings, measure, _is_log(problem, settings))
    if isinstance(problem, str | Path) and Path(problem).exists():
        problem = Path(problem).resolve()
    stored = plain(
        {
            "problem": problem,
            "vary": lists,
            "runs": runs,
            "measure": measure,
            "seed": seed,
            "settings": settings,
        }
    )
    if not (resuming := out is not None and not overwrite and _holds(out, stored)) and out is not None:
        Folder.check_free(out, overwrite)
    rehearse(job, grid)
    with open_pool(workers, ray) as pool:
        folder = None
        if out is not None:
            folder = (
                Folder.open(out) if resuming else Folder.create(out, "sweep", stored, overwrite=overwrite)
            )
        journal = Journal(folder / RUNS if folder else None)
        work = _Work(job.packed(grid) if ray else job, grid, runs, seed, pool, journal, progress)
        found = work.measure(range(len(grid)), "runs")
        column = next((t["measures"] for t in journal.trials.values() if "measures" in t), None)
        if not (column or any(each.diverged for each in found)):
            raise InputError(f"Every run failed. {found[0].message}")
        higher = not (column or "").endswith(("error", "cost"))
        ranked = [
            (each.mean if higher else -each.mean, -k)
            for k, each in enumerate(found)
            if each.sound and each.mean is not None
        ]
        best = work.measure([-max(ranked)[1]], "fresh")[0] if ranked else None
    name = _MEASURES.get((str(column), measure == "curve"), (column or "result").replace("_", " "))
    unit = "episode" if "episodes" in {*settings, *grid[0]} else "step"
    study = Study(
        name, higher, unit, found, best, time.perf_counter() - began, folder.path if folder else None
    )
    if folder:
        files.write_text(folder / TABLE, study.to_csv())
        files.write_json(folder / RESULT, study.to_json(curves=True) | {"path": None})
    return study


def resume_sweep(run: str | Path, **where: Any) -> Study:
    """Finish the study in a folder. `where` may give `workers`, `ray` and `progress`."""
    stored = dict(Folder.open(run).settings)
    if OWN in str(stored):
        raise InputError("This study used Python objects. Call sweep again as before, and it will resume.")
    return sweep(**stored.pop("settings"), **stored, out=run, **where)


def _is_log(problem: Any, settings: dict[str, Any]) -> bool:
    if isinstance(problem, str | Path) and _LOG_SUFFIXES & {*Path(str(problem).lower()).suffixes}:
        return True
    return hasattr(problem, "columns") or bool(settings.keys() & Columns().values().keys())


def _holds(out: str | Path, stored: dict[str, Any]) -> bool:
    return Path(out, SETTINGS).exists() and Folder.open(out).settings == stored


@dataclass(frozen=True)
class _Work:
    job: Job
    grid: list[dict[str, Any]]
    runs: int
    seed: int
    pool: Pool
    journal: Journal
    progress: Progress | None

    def measure(self, positions: Any, stream: str) -> list[Setting]:
        """Every setting meets the same seeds, which sharpens the comparisons between them."""
        keys = [[(position, stream, run) for run in range(self.runs)] for position in positions]
        missing = [[key for key in each if key not in self.journal.trials] for each in keys]
        size = min(sum(map(len, missing)) // (8 * self.pool.cores) + 1, _LARGEST_BATCH)
        batches = [each[k : k + size] for each in missing for k in range(0, len(each), size)]
        while batches:
            batches = self._run(batches)
        return [
            Setting.of(plain(self.grid[each[0][0]]), [self.journal.trials[key] for key in each])
            for each in keys
        ]

    def _run(self, batches: list[list[Key]]) -> list[list[Key]]:
        """Gives the runs to try again one by one, because one of their batch brought its process down."""
        tasks = [(self.grid[keys[0][0]], [derive(self.seed, *key[1:]) for key in keys]) for keys in batches]
        again: list[list[Key]] = []
        for position, trials in self.pool.map(run_batch, self.job, tasks):
            keys = batches[position]
            if not isinstance(trials, Lost):
                self.journal.add(dict(zip(keys, trials, strict=True)))
            elif len(keys) > 1:
                again += [[key] for key in keys]
            else:
                self.journal.add(
                    {keys[0]: {"status": "failed", "message": f"The run ended: {trials.reason}."}}
                )
            if self.progress:
                self.progress(len(self.journal.trials), (len(self.grid) + 1) * self.runs)
        return again
