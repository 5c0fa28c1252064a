import valuefn
from valuefn.cli.command import Given, takes
from valuefn.cli.flags import FILE_FORMAT, Flag
from valuefn.cli.output import Output


@takes(
    "log folds episode time state reward time_to_go outcome terminal end_at duration until as_of horizon",
    "gamma_per truncated reward_on reward_per categorical numeric method features gamma seed",
    f"{FILE_FORMAT} pairs config",
    folds=Flag("N", "How many past dates to fit as of. [default: 6]", int),
    example="backtest tickets.csv --episode ticket --time at --state stage,priority \\\n"
    "    --time-to-go days --terminal stage=closed",
)
def command(given: Given) -> Output:
    """Fit as of past dates, and score each fit on what then happened."""
    result = valuefn.backtest(**given)
    return result.to_json(), str(result)
