from pathlib import Path

import valuefn
from valuefn.cli.command import Given, takes
from valuefn.cli.flags import COLUMNS, FILE_FORMAT, SETTINGS, Flag
from valuefn.cli.output import Output
from valuefn.cli.progress import meter

_METHODS = (
    "lstd (the default), mc, batch-td, certainty-equivalence, td, lambda-return or replay. "
    "With --action: lspi (the default), fitted-q or replay."
)


@takes(
    f"log out {COLUMNS} end_at duration until as_of horizon gamma_per",
    "truncated next_state reward_on reward_per categorical numeric",
    "allowed control cost cluster goal caution holdout",
    f"method features form gamma lam ridge alpha n steps seed ray {FILE_FORMAT} {SETTINGS}",
    out=Flag("DIR", "The folder for the model.", Path, ...),
    caution=Flag("X", "Pessimism: standard errors that count against an action. [default: 1]", float),
    holdout=Flag("X", "Hold out this share of episodes to judge a policy, and do not cross-fit.", float),
    method=Flag("NAME[:KEY=VALUE,...]", _METHODS),
    ridge=Flag("X", "The ridge penalty of least squares.", float),
    example="fit tickets.csv --episode ticket --time at --state stage,priority \\\n"
    "    --time-to-go days --terminal stage=closed --out runs/tickets",
)
def command(given: Given) -> Output:
    """Learn the reward or the time still to come from a log or, with --action, a better policy."""
    with meter("Fitting") as show:
        fit = valuefn.fit(**given, progress=show)
    return fit.to_json(), str(fit) + (f"\n\nThe model is in {given['out']}." if fit.learned else "")
