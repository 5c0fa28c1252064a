"""The methods of NumPy's `Generator` in compiled code, drawing just what NumPy would.

Numba's own take no arrays as parameters, check none, and lack `choice`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, models, overload, overload_method, register_jitable, register_model

from valuefn.compiled import scripts
from valuefn.compiled.numpy_internals import BINOMIAL_NOTES, sampler

# fmt: off
_SAMPLERS = {
    "random": ("", "True", "standard_uniform", "f"),
    "standard_normal": ("", "True", "standard_normal", "f"),
    "standard_exponential": ("", "True", "standard_exponential", "f"),
    "standard_cauchy": ("", "True", "standard_cauchy", "f"),
    "standard_gamma": ("shape", "shape >= 0", "standard_gamma", "f"),
    "standard_t": ("df", "df > 0", "standard_t", "f"),
    "normal": ("loc=0.0, scale=1.0", "scale >= 0", "normal", "f"),
    "lognormal": ("mean=0.0, sigma=1.0", "sigma >= 0", "lognormal", "f"),
    "laplace": ("loc=0.0, scale=1.0", "scale >= 0", "laplace", "f"),
    "logistic": ("loc=0.0, scale=1.0", "scale >= 0", "logistic", "f"),
    "gumbel": ("loc=0.0, scale=1.0", "scale >= 0", "gumbel", "f"),
    "exponential": ("scale=1.0", "scale >= 0", "exponential", "f"),
    "rayleigh": ("scale=1.0", "scale >= 0", "rayleigh", "f"),
    "gamma": ("shape, scale=1.0", "shape >= 0 and scale >= 0", "gamma", "f"),
    "beta": ("a, b", "a > 0 and b > 0", "beta", "f"),
    "chisquare": ("df", "df > 0", "chisquare", "f"),
    "pareto": ("a", "a > 0", "pareto", "f"),
    "power": ("a", "a > 0", "power", "f"),
    "weibull": ("a", "a >= 0", "weibull", "f"),
    "wald": ("mean, scale", "mean > 0 and scale > 0", "wald", "f"),
    "vonmises": ("mu, kappa", "kappa >= 0", "vonmises", "f"),
    "triangular": ("left, mode, right", "left <= mode <= right and left < right", "triangular", "f"),
    "poisson": ("lam=1.0", "0 <= lam < 9e18", "poisson", "i"),
    "geometric": ("p", "0 < p <= 1", "geometric", "i"),
    "negative_binomial": ("n, p", "n > 0 and 0 < p <= 1", "negative_binomial", "i"),
    "zipf": ("a", "a > 1", "zipf", "i"),
}
"""Those that C takes as they are: the parameters, their valid range, the C name, and the result's kind."""
# fmt: on
_METHOD = """
def one(rng, {names}):
    if not ({valid}):
        raise ValueError
    {scripted}
    return {draw}

def method(rng, {parameters} size=None):
    return _broadcast(one, rng, size, ({names}))
"""
"""Numba matches a call against a function's written signature, so each method is written out from this."""
_SCRIPTED = "if script_of(_address(rng)): return scripted(script_of(_address(rng)), {names})"

_SMALL_WEIGHT = 0.1
"""Where NumPy changes its method for a Dirichlet draw."""
_bounded = sampler("bounded_uint64", "iiib", "i")
_interval = sampler("interval", "i", "i")
_binomial = sampler("binomial", "fii", "i")


class _Generator(types.Type):
    """Its value is a bit generator."""


GENERATOR = _Generator("Generator")
register_model(_Generator)(lambda manager, _: models.IntegerModel(manager, types.intp))


@intrinsic
def generator_at(_: Any, bit_generator: Any) -> Any:
    """The generator that draws from a bit generator."""
    return GENERATOR(types.intp), lambda context, builder, signature, arguments: arguments[0]


@intrinsic
def _address(_: Any, rng: Any) -> Any:
    return types.intp(GENERATOR), lambda context, builder, signature, arguments: arguments[0]


def _method(name: str) -> Callable[[Any], Any]:
    def declare(function: Any) -> Any:
        def choose(*args: Any, **kwargs: Any) -> Any:
            return function

        choose.__wrapped__ = function  # type: ignore[attr-defined]
        overload_method(_Generator, name, jit_options={"boundscheck": True}, strict=False)(choose)
        return function

    return declare


def _declare(name: str, parameters: str, valid: str, draw: str, **samplers: Any) -> None:
    """Add a method whose parameters may be numbers or arrays. `draw` is an expression for one number."""
    written = [each for each in parameters.split(", ") if each]
    names, parameters = (
        "".join(f"{x}, " for x in xs) for xs in ((w.split("=")[0] for w in written), written)
    )
    space: dict[str, Any] = {**globals(), **samplers}
    space |= {"script_of": scripts.script_of, "scripted": getattr(scripts, name, None)}
    scripted = _SCRIPTED.format(names=names) if space["scripted"] else ""
    exec(_METHOD.format(names=names, parameters=parameters, valid=valid, scripted=scripted, draw=draw), space)
    for function in ("one", "method"):
        space[function].__qualname__ = f"{name}_{function}"
    register_jitable(space["one"])
    _method(name)(space["method"])


def _broadcast(one: Any, rng: Any, size: Any, parameters: Any) -> Any:
    """`one(rng, *parameters)`, or an array of such draws if there is a size or a parameter is an array."""


@overload(_broadcast, strict=False)
def _(one: Any, rng: Any, size: Any, parameters: Any) -> Any:
    unsized = isinstance(size, types.NoneType | types.Omitted)
    several = [j for j, each in enumerate(parameters) if not isinstance(each, types.Number | types.Boolean)]
    if unsized and not several:
        return lambda one, rng, size, parameters: one(rng, *parameters)
    count = len(parameters)
    widest = max(several, key=lambda j: getattr(parameters[j], "ndim", 1), default=0)
    lines = [f"p{j} = {'np.asarray' * (j in several)}(parameters[{j}])" for j in range(count)]
    lines += [f"out = np.empty({f'p{widest}.shape' if unsized else 'size'}, kind)"]
    ends = (f"p{j}.shape != out.shape[-{getattr(parameters[j], 'ndim', 1)}:]" for j in several)
    lines += [f"if {differs}: raise ValueError" for differs in ends]
    entries = "".join(f"p{j}{f'.flat[i % p{j}.size]' * (j in several)}, " for j in range(count))
    lines += [f"for i in range(out.size): out.flat[i] = one(rng, {entries})", "return out"]
    space = {"np": np, "kind": np.int64 if one.typing_key.__qualname__[:-4] in _WHOLE else np.float64}
    exec("\n ".join(["def many(one, rng, size, parameters):", *lines]), space)
    return space["many"]


_WHOLE = {name for name, row in _SAMPLERS.items() if row[3] == "i"} | {
    "binomial",
    "hypergeometric",
    "between",
}
for _name, (_parameters, _valid, _c_name, _gives) in _SAMPLERS.items():
    _names = [each.split("=")[0] for each in _parameters.split(", ") if each]
    _sampler = sampler(_c_name, "f" * len(_names), _gives)
    _declare(_name, _parameters, _valid, f"sample(_address(rng), {', '.join(_names)})", sample=_sampler)
_declare("uniform", "low=0.0, high=1.0", "0 <= high - low < math.inf", "low + (high - low) * rng.random()")
_declare(
    "between", "low, high", "low < high", "_bounded(_address(rng), int(low), int(high - low) - 1, 0, False)"
)
_declare(
    "binomial",
    "n, p",
    "n >= 0 and 0 <= p <= 1",
    f"_binomial(_address(rng), p, int(n), _address(rng) + {BINOMIAL_NOTES})",
)
_declare(
    "hypergeometric",
    "ngood, nbad, nsample",
    "0 <= ngood < 1e9 and 0 <= nbad < 1e9 and 0 <= nsample <= ngood + nbad",
    "sample(_address(rng), int(ngood), int(nbad), int(nsample))",
    sample=sampler("hypergeometric", "iii", "i"),
)


@_method("integers")
def _integers(rng: Any, low: Any, high: Any = None, size: Any = None, endpoint: bool = False) -> Any:
    start, stop = _bounds(low, high)
    return rng.between(start, _numbers(stop) + int(endpoint), size)


@_method("shuffle")
def _shuffle(rng: Any, x: Any) -> None:
    for i in range(len(x) - 1, 0, -1):
        j = _interval(_address(rng), i)
        x[i], x[j] = +x[j], +x[i]  # the sign copies a row


@_method("permutation")
def _permutation(rng: Any, x: Any) -> Any:
    shuffled = _options(x).copy()
    rng.shuffle(shuffled)
    return shuffled


@_method("choice")
def _choice(rng: Any, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
    options = _options(a)
    if size is None:
        return options[_position(rng, len(options), p)]
    if replace:
        return options[np.array([_position(rng, len(options), p) for _ in range(size)])]
    if p is not None or size > len(options):
        raise ValueError
    chosen = np.full(size, -1)  # by Floyd's algorithm, and then shuffled
    for k, last in enumerate(range(len(options) - size, len(options))):
        drawn = rng.between(0, last + 1)
        chosen[k] = last if drawn in chosen else drawn
    for i in range(size - 1, 0, -1):
        j = rng.between(0, i + 1)
        chosen[i], chosen[j] = chosen[j], chosen[i]
    return options[chosen]


@_method("multinomial")
def _multinomial(rng: Any, n: Any, pvals: Any) -> Any:
    counts, left, share = np.zeros(len(pvals), np.int64), int(n), 1.0
    for j in range(len(pvals) - 1):
        if not 0 <= pvals[j] <= share + 1e-12:
            raise ValueError
        if left:
            counts[j] = rng.binomial(left, min(pvals[j] / share, 1.0) if share > 0 else 1.0)
        left, share = left - counts[j], share - pvals[j]
    counts[-1] = rng.binomial(left, 0.0) + left  # which checks n
    return counts


@_method("dirichlet")
def _dirichlet(rng: Any, alpha: Any) -> Any:
    weights = np.asarray(alpha) * 1.0
    if weights.min() < 0:
        raise ValueError
    if weights.max() >= _SMALL_WEIGHT:
        shares = rng.standard_gamma(weights)
        return shares * (1 / shares.sum())
    shares, later, left = np.zeros(len(weights)), np.cumsum(weights[::-1])[::-1], 1.0
    for j in range(len(weights) - 1):  # by breaking a stick, since the gammas could all be 0
        broken = rng.beta(weights[j], later[j + 1])
        shares[j] = left * broken
        left *= 1 - broken
    shares[-1] = left
    return shares


@register_jitable(boundscheck=True)
def _position(rng: Any, count: int, p: Any) -> int:
    if p is None:
        return rng.between(0, count)
    total = 0.0
    for chance in p:
        total += chance if chance >= 0 else math.nan
    if len(p) != count or not abs(total - 1) < 1.5e-8:
        raise ValueError
    draw, running = rng.random(), 0.0
    for j in range(count):
        running += p[j]
        if running / total > draw:
            return j
    return count - 1


def _options(given: Any) -> Any:
    """What `choice` and `permutation` draw from, as an array."""


@overload(_options, strict=False)
def _(given: Any) -> Any:
    return (
        (lambda given: np.arange(given))
        if isinstance(given, types.Integer)
        else lambda given: np.asarray(given)
    )


def _numbers(given: Any) -> Any:
    """A number as it is, and anything else as an array."""


@overload(_numbers, strict=False)
def _(given: Any) -> Any:
    return (lambda given: given) if isinstance(given, types.Number) else lambda given: np.asarray(given)


def _bounds(low: Any, high: Any) -> Any:
    """Those of `integers`, whose first argument is the upper one if it is alone."""


@overload(_bounds, strict=False)
def _(low: Any, high: Any) -> Any:
    alone = isinstance(high, types.NoneType | types.Omitted)
    return (lambda low, high: (0, low)) if alone else lambda low, high: (low, high)
