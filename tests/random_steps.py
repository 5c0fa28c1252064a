"""Random step functions, made from the NumPy that the docs promise, and their check against Python.

    python tests/random_steps.py 300 [FIRST_SEED]

tries that many programs. The tests try a few.
"""

import linecache
import math
import random
import re
import sys
import warnings
from collections import Counter

import numpy as np
from gymnasium import spaces

import valuefn as vf
from valuefn.envs import simulated
from valuefn.envs.program import FAILED
from valuefn.envs.replaying import Request
from valuefn.features.actions import Actions

SIZE = 4
SYMBOL = re.compile(r"\b[FIJBVNMSWA]\b")
CONSTANTS = {
    "np": np,
    "math": math,
    "ROWS": [0, 2],
    "PICKS": [3, 0, 0, 1],
    "FLAGS": [True, False, False, True],
    "RATES": [1, 2.5, 3, 0.5],
    "GRID": np.arange(12.0).reshape(3, 4),
    "SMALL": np.array([100, -3, 0, 7], np.int8),
    "BYTES": np.array([200, 3, 0, 255], np.uint8),
    "SINGLE": np.array([0.7, 0.1, -1.5, 3], np.float32),
}
OPENING = """
def step(state, action, rng):
    x, y = state[0], float(state[1])
    i, j = int(state[2]), int(state[3]) % 4
    v, n = state.copy(), state.astype(np.int64)
"""
GRAMMAR = {
    "F": """
        x; y; 0.5; 0.7; 2.0; -1.5; V[J]; RATES[J]; SINGLE[J]; float(S); (F + S); (S - F); (S * F); (S / S);
        (F // S); (S % F); (F ** S); (S ** F); -F; abs(F); min(F, S); max(S, F); max(F, S, S); max(V);
        min(V); sum(V); V.sum(); np.max(V); V.mean(); np.prod(V); np.dot(v, V); math.sqrt(S); math.log(S);
        math.exp(S); math.acos(F); math.pow(S, S); np.sqrt(F); np.log(F); np.exp(F); np.floor(F);
        np.round(F); np.sign(F); round(F, 1); np.round(F, 1); np.clip(S, -1, 2.5); np.maximum(F, S);
        np.minimum(S, F); (F if B else S); (B and F); np.sum(GRID[ROWS]); GRID[J % 3, J];
        GRID[ROWS, J].sum(); GRID[:, ROWS].sum(); V[M].sum(); GRID[ROWS[:1]].sum(); GRID[:, M].sum();
        V[M[1:]].sum(); V[FLAGS].sum(); V[[0, J]].sum(); V[I:].sum(); V[I]; RATES[I]; v[::-1][J];
        divmod(F, S)[1]; sorted(V)[J]; np.median(V); rng.random(); rng.normal(F, 2);
        rng.uniform(-1, abs(F)); rng.exponential(F); rng.gamma(2, abs(F) + 1); rng.choice(v);
        rng.choice(RATES); rng.beta(0.5, 2); rng.lognormal(0, 1); rng.triangular(0, 1, 3)
    """,
    "I": """
        i; j; 2; 3; -1; 70; 100; 2**62; N[J]; SMALL[J]; BYTES[J]; PICKS[J]; int(F); round(F);
        math.floor(F); math.ceil(F); (I + W); (W - I); (W * I); (I // W); (W % I); (I ** W); (W ** J);
        (2 ** I); (I << J); (1 << I); (I >> J); (I >> I); (I & W); (I | I); (I ^ W); -I; ~I; abs(I);
        min(I, W); max(I, I); pow(I, J); (B + B); (B + B + B); (B - B); -B; ~B; N.sum(); sum(N); M.sum();
        sum(M); np.count_nonzero(V); len(V[M]); np.argmax(V); V.argmin(); np.searchsorted(np.sort(V), F);
        sum([B, B]); rng.integers(5); rng.integers(-2, abs(I) + 1); rng.poisson(abs(F));
        rng.binomial(J, 0.3); rng.geometric(0.4); rng.choice(4, p=[0.1, 0.2, 0.3, 0.4]);
        rng.integers(J, 3, endpoint=True); rng.choice(PICKS)
    """,
    "J": "j; 0; 1; 3; (I % 4); (j - 4)",
    "B": """
        (x > 0); (y > 0); (i < j); (S < S); (S >= S); (S == S); (F != F); (not S); (B & B); (B | B);
        (B ^ B); (B * B); (B and B); (B or B); M[J]; M.any(); np.all(M); (I in PICKS);
        (rng.random() < 0.5); (SINGLE[J] >= 0.7); (-1 < S < 2)
    """,
    "V": """
        v; v[::-1]; GRID[J % 3]; SINGLE; np.array(RATES); np.array([F, S, 1, S]); (V + A); (A - V);
        (A * V); (V / A); (N / A); (V // A); (V % A); (V ** 2); (V ** A); -V; np.abs(V); np.maximum(V, A);
        np.minimum(A, V); np.where(M, V, A); np.clip(V, -1, S); np.cumsum(V); np.roll(V, I); np.sort(V);
        np.round(V); np.floor(V); np.sqrt(V); V[PICKS]; V[N % 4]; np.append(V[1:], S); np.full(4, F);
        np.concatenate([V[:3], [F]]); N.astype(float); rng.normal(V, 1); rng.random(4); rng.permutation(V);
        rng.dirichlet([0.05, 0.02, 0.05, 0.01]); rng.dirichlet(RATES)
    """,
    "N": """
        n; SMALL; BYTES; np.arange(4); np.array(PICKS); (N + N); (N - W); (W * N); (N * N); (N // W);
        (N // N); (N % N); (N ** J); (2 ** N); (N << J); (N >> N); (N & W); (M + M); (M + M + M); (M * W);
        (M + N); -N; ~N; np.abs(N); np.maximum(N, W); np.cumsum(N); np.argsort(V); np.where(M, N, I);
        M.astype(int); rng.poisson(np.abs(V)); rng.integers(0, np.arange(1, 5)); rng.integers(3, size=4);
        rng.multinomial(J + 4, [0.1, 0.2, 0.3, 0.4]); rng.binomial(np.abs(n), 0.5); rng.permutation(4)
    """,
    "M": """
        (v > 0); (n == 0); (V < A); (N >= A); (SINGLE >= 0.7); ~M; (M & M); (M | B); (M * M); (M + M)
    """,
    "S": "F; F; I; I; B",
    "W": "I; I; B",
    "A": "V; N; M; S; S",
}
"""Floats, integers, indices, truth values, vectors of floats, integers and truth values, and unions."""
STATEMENTS = """
    return state, S * 1.0, False; return state, F, B; return state, I * 1.0, False;
    return V * 1.0, 0.0, False; return N * 1.0, 0.0, False; v[1:] += v[:-1]; v[:-1] *= v[1:];
    v[1:] = v[:-1]; v -= v[::-1]; v[PICKS] = v; v[PICKS] += A; v[M] = S; v[M] += S; v[M[1:]] = 0;
    v[ROWS] = F; v[J] += S; v[I] = F; v[I:] = S; v[:J] += V[:J]; v **= 2; v /= A; v += A; n[J] = F;
    n[J] += S; n += N; n //= W; n[1:] -= n[:-1]; n **= I; n[M] = I; n[:] = V; rng.shuffle(v);
    b = SMALL.copy()|b += I|n[:] = b; b = BYTES.copy()|b[J] = I|n[:] = b; b = M|b += M|n[:] = b;
    b = SINGLE.copy()|b *= F|v[:] = b; b = [0, 1, 2, 3]|b[J] = S|v[0] = sum(b);
    b = 1|for _ in range(j * 9): b *= I|v[0] = b; b = GRID.copy()|b[ROWS] = v|v[:] = b.sum(axis=0);
    b = GRID.copy()|b[1:] += b[:-1]|v[:] = b[2]
"""
"""A bar divides the lines of one."""


def choices(text):
    return [each.strip() for each in text.split(";")]


def expanded(text, rng, depth):
    """Each capital letter that stands alone becomes a random expression of its kind."""

    def pick(match):
        options = choices(GRAMMAR[match[0]])
        leaves = [each for each in options if not SYMBOL.search(each)]
        return expanded(rng.choice(leaves if depth <= 0 and leaves else options), rng, depth - bool(leaves))

    return SYMBOL.sub(pick, text)


def simulator_of(cases):
    """A simulator in which each action runs one case."""
    source = OPENING
    for action, case in enumerate(cases):
        source += f"    if action == {action}:\n" + "".join(f"        {line}\n" for line in case)
    source += "    return v + 3 * n, 0.0, False\n"
    name, space = f"<random step {hash(source)}>", {"__name__": "random_step", **CONSTANTS}
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    exec(compile(source, name, "exec"), space)
    box = spaces.Box(-np.inf, np.inf, (SIZE,), float)
    return vf.Simulator(lambda rng: np.ones(SIZE), space["step"], box, spaces.Discrete(len(cases) + 1))


def some_states(rng, count):
    numbers = [-70, -3, -2, -1, -0.5, 0, 0, 0.25, 0.35, 0.7, 1, 1, 2, 2.5, 3, 3, 7, 40, 64, 130]
    return [np.array(rng.choices(numbers, k=SIZE), float) for _ in range(count)]


def in_python(python, request):
    try:
        return python.answer(request)
    except vf.InputError:
        return None


def replayer_of(cases):
    simulator = simulator_of([["pass"], *cases])
    return simulated.Replayer(simulator, Actions(simulator.action_space))


def random_case(rng):
    """Lines that Python can run from at least some states."""
    while True:
        case = [
            expanded(line, rng, rng.choice([1, 2, 2])) for line in rng.choice(choices(STATEMENTS)).split("|")
        ]
        if not is_explosive(case):
            python = replayer_of([case])
            if sum(in_python(python, Request(state, 1, 0)) is not None for state in some_states(rng, 6)) > 1:
                return case


def is_explosive(case):
    """Whether Python might spend minutes on a huge integer."""
    text = " ".join(case)
    powers = text.replace("2**62", "").count("**") + text.count("<<") + text.count("pow(")
    return powers > 1 or (powers == 1 and ("2**62" in text or "*" in text.replace("**", "") or "exp" in text))


def outcomes(cases, rng, states=60):
    """What came of each case in each of some states: `equal`, `python` or `refused`, or else a difference."""
    python = replayer_of(cases)
    try:
        compiled = simulated.CompiledSimulator(
            python, simulated.Program(python.simulator, python.actions, python.start, python.names)
        )
    except Exception:
        if len(cases) == 1:
            return Counter({"refused": states})
        return outcomes(cases[::2], rng, states) + outcomes(cases[1::2], rng, states)
    twin, found = compiled.twin(np.zeros(1, np.int64), 0), Counter()
    for action, case in enumerate(cases, 1):
        for bits, state in enumerate(some_states(rng, states)):
            twin.state[:], twin.rng.state[0] = state, bits
            if simulated._call(twin.entry, twin, action) == FAILED:
                found["python"] += 1
                continue
            ours, theirs = (
                simulated._Results.of(twin).answer(),
                in_python(python, Request(state, action, bits)),
            )
            if not (theirs and theirs.agrees_with(ours)):
                found[
                    f"{' | '.join(case)} from {state}: {ours[:3]}, and in Python {theirs and theirs[:3]}"
                ] += 1
                break
            found["equal"] += 1
    return found


def tried(seed, cases=12):
    rng = random.Random(seed)
    with warnings.catch_warnings(action="ignore"):
        return outcomes([random_case(rng) for _ in range(cases)], rng)


if __name__ == "__main__":
    count, first = (*map(int, sys.argv[1:]), 0)[:2]
    total = Counter()
    for seed in range(first, first + count):
        total += (found := tried(seed))
        for difference in found.keys() - {"equal", "python", "refused"}:
            print(seed, difference, flush=True)
    print({name: total[name] for name in ("equal", "python", "refused")})
