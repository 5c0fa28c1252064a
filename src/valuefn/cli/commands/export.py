from pathlib import Path

import valuefn
from valuefn.cli.command import Given, takes
from valuefn.cli.flags import Flag
from valuefn.cli.output import Output


@takes(
    "run out mask overwrite",
    out=Flag("FILE", "A .onnx graph, or a .csv with a row for each state.", Path, ...),
    mask=Flag(None, "Let the graph take which actions are allowed, as the input mask.", bool, False),
    example="export runs/MountainCar-v0 --out policy.onnx",
)
def command(given: Given) -> Output:
    """Write a model as a file that runs without valuefn."""
    result = valuefn.export(**given)
    return result, "\n".join([f"Wrote {given['out']}.", *result["notes"]])
