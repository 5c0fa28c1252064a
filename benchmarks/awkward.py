"""`train` with no settings on three environments that were written after the defaults were fixed."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import valuefn as vf


class Reservoir(gym.Env):
    """Hold a level of about 4e7 litres, in seasons of rain, with a continuous valve. Bounds are ±∞."""

    observation_space = spaces.Dict(
        litres=spaces.Box(-np.inf, np.inf, (), np.float64),
        rain=spaces.Box(0, 3.4e38, (1,)),
        season=spaces.Discrete(4, start=1),
    )
    action_space = spaces.Box(0, 3e6, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.litres, self.day = self.np_random.uniform(3e7, 5e7), int(self.np_random.integers(100))
        return self.weather(), {}

    def weather(self):
        season = self.day // 25 % 4 + 1
        self.rain = self.np_random.gamma(4, 1e-4 * season / 4)
        return {"litres": np.float64(self.litres), "rain": np.float32([self.rain]), "season": season}

    def step(self, action):
        self.litres, self.day = self.litres + 5e9 * self.rain - action[0], self.day + 1
        return self.weather(), -min(abs(self.litres - 4e7), 2e7) * 1e-10, False, False, {}

    @staticmethod
    def expert(observation):
        return np.clip(observation["litres"] - 4e7 + 5e9 * observation["rain"], 0, 3e6)


class Warehouse(gym.Env):
    """Collect three parcels on a grid numbered from −3. Walls are masked, and each parcel pays 5,000."""

    observation_space = spaces.Tuple([spaces.MultiDiscrete([7, 7], start=[-3, -3]), spaces.MultiBinary(3)])
    action_space = spaces.Discrete(4, start=10)
    parcels, moves = np.array([[-3, 3], [3, 3], [2, -3]]), np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.left = self.np_random.integers(-2, 2, 2), np.ones(3, np.int8)
        return self.show()

    def show(self):
        mask = (abs(self.place + self.moves) <= 3).all(axis=1).astype(np.int8)
        return (self.place.copy(), self.left.copy()), {"action_mask": mask}

    def step(self, action):
        self.place += self.moves[action - 10]
        found = (self.parcels == self.place).all(axis=1) & (self.left == 1)
        self.left[found] = 0
        observation, info = self.show()
        return observation, 5000.0 * found.sum() - 100, not self.left.any(), False, info

    @classmethod
    def expert(cls, observation):
        place, left = observation
        goal = cls.parcels[left.argmax()]
        return 10 + int(abs(place + cls.moves - goal).sum(axis=1).argmin())


class Docking(gym.Env):
    """Stop a probe at a port.

    Two inputs matter, in tiny and huge units; five are noise, and one is constant.
    """

    observation_space = spaces.Box(-3.4e38, 3.4e38, (2, 4))
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.gap, self.speed = self.np_random.uniform(-3, 3), 0.0
        return self.show(), {}

    def show(self):
        noise = self.np_random.normal(size=5) * [1e-3, 1, 10, 1e3, 1e9]
        return np.float32([1e-6 * self.gap, *noise[:3], 42, 1e5 * self.speed, *noise[3:]]).reshape(2, 4)

    def step(self, action):
        self.speed += 0.1 * action
        self.gap += self.speed
        docked, lost = abs(self.gap) < 0.3 and abs(self.speed) < 0.15, abs(self.gap) > 6
        return self.show(), 1.0 * docked - 1.0 * lost - 0.01, docked or lost, False, {}

    @staticmethod
    def expert(observation):
        wanted = np.clip(-0.3e6 * observation[0, 0], -0.4, 0.4) - 1e-5 * observation[1, 1]
        return int(np.sign(wanted)) if abs(wanted) > 0.05 else 0


def main():
    for kind in (Reservoir, Warehouse, Docking):

        def make(kind=kind):
            return gym.wrappers.TimeLimit(kind(), 100)

        random, rule = (vf.evaluate(each, 200, env=make).mean_return for each in ("uniform", kind.expert))
        learned = [vf.evaluate(vf.train(make, seed=seed, score=False), 200).mean_return for seed in range(3)]
        print(
            f"{kind.__name__:<10} random {random:.4g}; a simple rule {rule:.4g}; learned",
            np.float32(learned),
            flush=True,
        )


if __name__ == "__main__":
    main()
