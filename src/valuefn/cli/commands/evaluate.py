from pathlib import Path
from typing import Annotated

from typer import Option

from valuefn.cli import flags
from valuefn.cli.output import finish, working


def command(
    run: flags.Run,
    episodes: Annotated[int | None, Option(metavar="N", help="How many to play. [default: 100]")] = None,
    seed: flags.Seed = None,
    env: Annotated[str | None, Option(metavar="ENV", help="Play here, not in the run's environment.")] = None,
    env_arg: flags.EnvArg = None,
    video: Annotated[Path | None, Option(metavar="FILE", help="Also save an episode: .gif or .mp4.")] = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Play a model's greedy policy on fresh seeds."""
    given = flags.given(locals())
    from valuefn.api.evaluate import evaluate

    with working():
        score = evaluate(**given)
    finish(score.to_json(), str(score), as_json)
