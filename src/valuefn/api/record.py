"""`record`: write a log of a policy's episodes."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from valuefn.core.seeds import derive
from valuefn.core.settings import Count, Natural, Share, convert
from valuefn.envs.acting import Actor, Transition, episode
from valuefn.envs.source import Source
from valuefn.errors import InputError
from valuefn.features import spaces
from valuefn.features.actions import Actions
from valuefn.features.inputs import Axes
from valuefn.store.files import claim_file, replacing
from valuefn.store.inputs import files_named, files_of_runs
from valuefn.training.given import read_policy

_MOST_COLUMNS = 2_000
_BATCH = 16_384
_FIXED = ("episode", "step", "action", "propensity", "reward", "terminated", "truncated")


@dataclass(frozen=True)
class Recording:
    rows: int
    episodes: int
    path: Path
    state: list[str]
    """The columns that hold the observation."""


def record(
    env: Any,
    out: str | Path,
    *,
    policy: Any = None,
    epsilon: float = 0.0,
    episodes: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    env_args: dict[str, Any] | None = None,
    overwrite: bool = False,
) -> Recording:
    """Write one transition a row, as CSV, TSV or Parquet: 100 episodes, unless told otherwise.

    The policy is as for `train`: by default uniform, or an MDP's own behaviour. With probability `epsilon` a
    random action takes its place.
    """
    path = claim_file(out, overwrite, files_of_runs(policy) + files_named(env, env_args))
    seed = convert("seed", seed, Natural)
    steps, epsilon = convert("steps", steps, Count | None), convert("epsilon", epsilon, Share)
    episodes = convert("episodes", episodes, Count | None) or (None if steps else 100)
    source = Source(env, env_args, seed)
    policy = read_policy(policy, source)
    if policy is None and source.mdp:
        policy = source.mdp.followed
    policy = None if isinstance(policy, str) else policy  # uniform
    actor = Actor(policy, source.observation_space, Actions(source.action_space), epsilon)
    table, played = _Layout(source), itertools.islice(_play(source, actor, seed, episodes), steps)
    rows = last = 0
    with replacing(path) as scratch, _writer(scratch, table.schema) as writer:
        while batch := list(itertools.islice(played, _BATCH)):
            rows, last = rows + len(batch), batch[-1][0]
            writer.write_table(table.of(batch, cut=rows == steps))
    return Recording(rows, last + 1, path, table.state)


_Step = tuple[int, int, Transition]


def _play(source: Source, actor: Actor, seed: int, episodes: int | None) -> Iterator[_Step]:
    with source.opened() as env:
        for number in itertools.islice(itertools.count(), episodes):
            steps = episode(env, actor, derive(seed, "record", number), source.limit)
            yield from ((number, t, step) for t, step in enumerate(steps))


class _Layout:
    """The log's columns, and how steps fill them."""

    def __init__(self, source: Source) -> None:
        if (count := spaces.size_of(source.observation_space)) > _MOST_COLUMNS:
            raise InputError(
                f"The observation has {count:,} numbers, and a log takes at most {_MOST_COLUMNS:,}."
            )
        self.source = source
        observed = spaces.axes_of(source.observation_space, "state")
        acted = spaces.axes_of(source.action_space)
        self.state = _names(observed)
        action = ["action"] if len(acted) == 1 else [f"action_{k}" for k in range(len(acted))]
        whole, real, flag = pa.int64(), pa.float64(), pa.bool_()
        kinds = [[whole if axis.levels else real for axis in axes] for axes in (observed, acted)]
        following = [f"next_{name}" for name in self.state]
        names = [*_FIXED[:2], *self.state, *action, *_FIXED[3:], *following]
        types = [whole, whole, *kinds[0], *kinds[1], real, real, flag, flag, *kinds[0]]
        self.schema = pa.schema(zip(names, types, strict=True))

    def of(self, batch: list[_Step], cut: bool) -> pa.Table:
        """The rows of these steps. `cut` says that the log stops after them."""
        numbers, times, steps = zip(*batch, strict=True)
        flatten = spaces.flattener(self.source.observation_space)
        states = flatten([step.observation for step in steps]).T
        next_states = flatten([step.next_observation for step in steps]).T
        actions = spaces.flatten(self.source.action_space, [step.action for step in steps]).T
        outcomes = zip(
            *((step.propensity, step.result.reward, step.result.terminated) for step in steps), strict=True
        )
        truncated = [step.result.truncated for step in steps]
        truncated[-1] |= cut and not steps[-1].result.terminated
        columns = [numbers, times, *states, *actions, *outcomes, truncated, *next_states]
        arrays = [pa.array(np.asarray(column), from_pandas=True) for column in columns]
        return pa.table(arrays, self.schema.names).cast(self.schema)


def _names(axes: Axes) -> list[str]:
    """Plain, distinct column names, which no spreadsheet would run."""
    names = [re.sub(r"\W+", "_", axis.name).strip("_") for axis in axes]
    lowered = {name.lower() for name in names}
    clash = len(lowered) < len(names) or any(n in _FIXED or re.match("$|next_|action_", n) for n in lowered)
    return [f"state_{k}" for k in range(len(axes))] if clash else names


def _writer(path: Path, schema: pa.Schema) -> Any:
    if (suffix := path.suffix.lower()) == ".parquet":
        return pyarrow.parquet.ParquetWriter(path, schema)
    if suffix not in (".csv", ".tsv"):
        raise InputError("The log's name must end in .csv, .tsv or .parquet.")
    options = pyarrow.csv.WriteOptions(delimiter="\t" if suffix == ".tsv" else ",", quoting_header="none")
    return pyarrow.csv.CSVWriter(path, schema, write_options=options)
