"""Simulators whose best score is known, with scorers in plain NumPy in which valuefn has no part."""

import argparse
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

import valuefn as vf

PAY, HOURS = np.array([10.0, 12, 20, 30]), np.array([1.0, 2, 8, 20])
BEST_PAY = 4.4


def offer(rng):
    return np.array([rng.integers(4)])


def work(state, accept, rng):
    """Take a job or leave it. The next offer comes half an hour after either, on average."""
    kind = int(state[0])
    hours = rng.exponential(0.5) + accept * rng.exponential(HOURS[kind])
    return offer(rng), accept * PAY[kind], False, {"duration": hours, "jobs": accept}


jobs = vf.Simulator(offer, work, spaces.Discrete(4), spaces.Discrete(2), names=["kind"])


def pay_an_hour(model):
    accepted = model.best_actions(range(4))
    return accepted @ PAY / (2 + accepted @ HOURS)


DATES, STRIKE, RATE, VOLATILITY = 50, 40.0, 0.06, 0.2
BEST_PUT = 4.478


def moved(price, normal):
    return price * np.exp((RATE - VOLATILITY**2 / 2) / DATES + VOLATILITY / np.sqrt(DATES) * normal)


def payoff(price, date):
    return np.maximum(STRIKE - price, 0) * np.exp(-RATE * date / DATES)


def hold_or_exercise(state, exercise, rng):
    price, date = state
    if exercise or date == DATES:
        return state, payoff(price, date), True
    return np.array([moved(price, rng.normal()), date + 1]), 0.0, False


put = vf.Simulator(
    lambda rng: np.array([36.0, 0.0]),
    hold_or_exercise,
    spaces.Box(np.float32([0, 0]), np.float32([np.inf, DATES])),
    spaces.Discrete(2),
    names=["price", "date"],
)


def worth_of_put(model):
    """By backward induction over a fine grid of log prices, with the model's choices."""
    logs = np.log(36.0) + np.arange(-1500, 1501) * 1e-3
    prices, steps = np.exp(logs), np.arange(-200, 201) * 1e-3
    weights = np.exp(-((steps - np.log(moved(1.0, 0.0))) ** 2) * DATES / (2 * VOLATILITY**2))
    values = payoff(prices, DATES)
    for date in range(DATES - 1, -1, -1):
        held = np.correlate(np.pad(values, 200, "edge"), weights / weights.sum(), "valid")
        exercised = model.best_actions(np.column_stack([prices, np.full(len(prices), date)])) == 1
        values = np.where(exercised, payoff(prices, date), held)
    return values[1500]


class Load(NamedTuple):
    load: float = 0.5


def arrive_or_leave(jobs, hurry, rng, queue):
    """M/M/1, a step for each event. In a hurry, the load is a tenth lower."""
    load = queue.load * (1 - 0.1 * hurry)
    return np.maximum(jobs + (1 if rng.random() < load / (1 + load) else -1), 0), -jobs[0], False


queue = vf.Simulator(
    lambda rng, queue: np.zeros(1),
    arrive_or_leave,
    spaces.Box(0, np.inf, (1,)),
    spaces.Discrete(2),
    params=Load(),
)


def jobs_in_queue(load):
    return load / (1 - load)


def sell(state, order, rng):
    """Lost sales with a lead time of 2: the stock, and the order under way."""
    demand = rng.poisson(5.0)
    left, lost = max(state[0] - demand, 0), max(demand - state[0], 0)
    return np.array([left + state[1], order]), -(left + 9 * lost), False, {"lost": lost}


shelf = vf.Simulator(
    lambda rng: np.zeros(2), sell, spaces.Box(0, np.inf, (2,)), spaces.Discrete(31), names=["stock", "due"]
)


def base_stock(level):
    return lambda state: int(max(level - state.sum(), 0))


def cost_of_base_stock(level):
    """From the stationary distribution of the stock and the order under way."""
    from scipy.stats import poisson

    size, demands = level + 1, np.arange(60)
    moves, costs = np.zeros((size, size, size, size)), np.zeros((size, size))
    for stock in range(size):
        for due in range(size - stock):
            left, chances = np.maximum(stock - demands, 0), poisson.pmf(demands, 5.0)
            np.add.at(moves[stock, due], (left + due, level - stock - due), chances)
            costs[stock, due] = chances @ (left + 9 * np.maximum(demands - stock, 0))
    return np.linalg.matrix_power(moves.reshape(size**2, -1), 1024)[0] @ costs.ravel()


def covers(interval, truth):
    return interval[0] <= truth <= interval[1]


def coverage(seeds):
    """How often `evaluate`'s intervals hold the exact rate, and the exact gain over a second rule."""
    cases = {
        f"M/M/1 at load {load}": (
            {"env": queue, "env_args": {"load": load}},
            (lambda jobs: 0, -jobs_in_queue(load)),
            (lambda jobs: 1, -jobs_in_queue(0.9 * load)),
        )
        for load in (0.5, 0.95)
    }
    cases["lost sales"] = (
        {"env": shelf},
        *((base_stock(level), -cost_of_base_stock(level)) for level in (19, 17)),
    )
    for name, (world, (rule, rate), (other, other_rate)) in cases.items():
        scores = [vf.evaluate(rule, baseline=other, seed=seed, **world) for seed in seeds]
        rates = sum(covers(score.reward_rate_interval, rate) for score in scores)
        gains = sum(covers(score.gain_interval, rate - other_rate) for score in scores)
        print(f"{name}: of {len(scores)}, {rates} hold the rate and {gains} the gain", flush=True)


def american_put(seeds):
    for seed in seeds:
        run = vf.train(put, seed=seed)
        worth, said = worth_of_put(run.model), run.model.predict([[36.0, 0.0]])[0]
        print(f"put, seed {seed}: worth {worth:.4f} of {BEST_PUT}, predicted {said:.4f}; {run.plan.summary}")


def job_offers(seeds):
    for features in ("table", "tiles", "mlp"):
        pay = [pay_an_hour(vf.train(jobs, features=features, seed=seed).model) for seed in seeds]
        print(f"jobs, {features}: {min(pay):.3f} to {max(pay):.3f} an hour, of {BEST_PAY}", flush=True)


def main():
    studies = {"coverage": (coverage, 40), "put": (american_put, 5), "jobs": (job_offers, 3)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(studies)}; by default all")
    for name in parser.parse_args().names or studies:
        study, count = studies[name]
        study(range(1, count + 1))


if __name__ == "__main__":
    main()
