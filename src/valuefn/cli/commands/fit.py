from pathlib import Path
from typing import Annotated

from typer import Option

from valuefn.cli import flags, log_flags
from valuefn.cli.output import finish, working


def command(
    log: log_flags.Log,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the model.")],
    episode: log_flags.Episode = None,
    time: log_flags.Time = None,
    state: log_flags.State = None,
    reward: log_flags.Reward = None,
    time_to_go: log_flags.TimeToGo = None,
    terminal: log_flags.Terminal = None,
    end_at: log_flags.EndAt = None,
    truncated: log_flags.Truncated = None,
    next_state: log_flags.NextState = None,
    reward_on: log_flags.RewardOn = None,
    categorical: log_flags.Categorical = None,
    action: log_flags.Action = None,
    propensity: log_flags.Propensity = None,
    goal: log_flags.Goal = None,
    caution: Annotated[
        float | None, Option(metavar="X", help="Standard errors that count against an action. [default: 1]")
    ] = None,
    holdout: Annotated[
        float | None, Option(metavar="X", help="The share of episodes that judge a policy. [default: 0.3]")
    ] = None,
    method: Annotated[
        str | None,
        Option(
            metavar="NAME[:KEY=VALUE,...]",
            help="lstd (the default), mc, batch-td, certainty-equivalence, td, lambda-return or replay. "
            "With --action: lspi (the default), fitted-q or replay.",
        ),
    ] = None,
    features: flags.Features = None,
    form: flags.Form = None,
    gamma: flags.Gamma = None,
    lam: flags.Lam = None,
    ridge: Annotated[
        float | None, Option(metavar="X", help="How strongly least squares pulls its weights in.")
    ] = None,
    alpha: flags.Alpha = None,
    n: flags.N = None,
    steps: flags.Steps = None,
    seed: flags.Seed = None,
    ray: flags.Ray = None,
    sep: log_flags.Sep = None,
    decimal: log_flags.Decimal = None,
    dates: log_flags.Dates = None,
    encoding: log_flags.Encoding = None,
    header: log_flags.Header = None,
    sheet: log_flags.Sheet = None,
    repeats: log_flags.Repeats = None,
    case: log_flags.Case = None,
    pairs: flags.Set = None,
    config: flags.Config = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Learn the reward or the time still to come from a log or, with --action, a better policy."""
    given = flags.given(locals())
    with working():
        from valuefn.api.fit import fit

        result = fit(**given)
    finish(result.to_json(), str(result) + (f"\n\nThe model is in {out}." if result.learned else ""), as_json)
