"""Short messages, with the user's own line, for code that fails or cannot be compiled."""

import linecache
import re
import traceback
from collections.abc import Collection
from pathlib import Path

_PLACE = re.compile(r'File "(.+?)", line (\d+)|\bat (\S+) \((\d+)\)|Raised from (.+):(\d+)')
_CAUSES = {
    r"type Module\(<module '(?:numpy\.)?random'|_Unseeded": "Draw from the argument rng: rng.poisson(5).",
    r"Module\(<module 'constants'": "Outside the function, only fixed entries can be read. Use an array.",
    r"unexpected keyword argument '(\w+)'": "This call cannot take {}. Use a loop.",
    r"yield|generator": "Put the expression in square brackets, to make a list.",
    r"name '(\w+)': .*'(set|str)'": "Make {} a tuple or an array of numbers.",
    r"name '(\w+)': .*(class 'type'|ABCMeta)": "{} is a class. Keep its numbers in the state's array.",
    r"name '(\w+)': .*(function|method|Dispatcher|ufunc|_gen)": "Write {} out with NumPy or a loop.",
    r"global name '(\w+)'": "{} is a Python object. Use numbers, arrays, named tuples and plain functions.",
    r"attribute '(\w+)' of type Generator": "rng has no compiled {}. Build it from rng's other methods.",
    r"NumPy function 'numpy\.(\w+)'": "Write np.{} out with simpler NumPy calls or a loop.",
    r"attribute '(\w+)' of type (?:UniTuple|Tuple|FrozenList)": (
        "A global list cannot {}. Keep it in the state."
    ),
    r"attribute '(\w+)'": "Write {} out with simpler NumPy calls or a loop.",
    r"setitem\((readonly|UniTuple|Tuple|FrozenList)|STORE_GLOBAL|STORE_DEREF|iadd.*readonly": (
        "Only the state may change from step to step. Keep this value in it."
    ),
    r"unify return": "Return the same kinds of thing on every path.",
    r"Cannot unify": "A variable holds different kinds of thing here. Give each its own name.",
    r"getitem\(.*float\d+\)?\)|setitem\(.*, float\d+,": "An index must be a whole number. Use int(...).",
    r"IMPORT_NAME": "Move the import to the top of the file.",
    r"list\(undefined\)|imprecise": "Use np.zeros(n) in place of an empty list.",
    r"Function\(<(?:built-in )?function (\w+)": "{} does not take these arguments. Use arrays, or a loop.",
}
_OTHERWISE = "Write it with numbers, NumPy arrays, loops and plain functions."


def quoted(file: str, line: int) -> str:
    """A line's place, and its text if that is known."""
    text = linecache.getline(file, line).strip()
    return f"{Path(file).name}, line {line}" + (f":\n    {text}" if text else ".")


def not_compiled(error: Exception, files: Collection[str]) -> str:
    """Where Numba's error points in these files, and what to write instead."""
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    places = ([*filter(None, found)] for found in _PLACE.findall(text))
    own = (
        quoted(f, int(line))
        for path, line in places
        for f in files
        if Path(f).resolve() == Path(path).resolve()
    )
    matches = ((re.search(pattern, text), advice) for pattern, advice in _CAUSES.items())
    advice = next((advice.format(*match.groups()) for match, advice in matches if match), _OTHERWISE)
    return "\n".join(filter(None, [next(own, None), advice]))


def raised(error: Exception, caller: str) -> str:
    """An error, at the deepest line in the file that `caller`, another file, called into."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != caller]
    folder = Path(frames[0].filename).parent if frames else None
    own = [frame for frame in frames if Path(frame.filename).parent == folder]
    place = f" in {quoted(own[-1].filename, own[-1].lineno or 0)}\n" if own else ": "
    return f"{type(error).__name__}{place}{str(error).rstrip('.')}."
