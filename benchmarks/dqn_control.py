"""DQN with its defaults on four control problems. LunarLander needs `pip install box2d pygame-ce`."""

import argparse

import valuefn as vf

GOALS = {"Acrobot-v1": -90, "MountainCar-v0": -115, "LunarLander-v3": 200, "CartPole-v1": 475}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=list(GOALS), choices=list(GOALS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[21, 22, 23, 24, 25])
    parser.add_argument("--episodes", type=int, default=100, help="for each evaluation")
    args = parser.parse_args()
    for env in args.envs:
        print(f"{env}, goal {GOALS[env]}:", end="", flush=True)
        reached = 0
        for seed in args.seeds:
            score = vf.evaluate(vf.train(env, "dqn", seed=seed, score=False), args.episodes).mean_return
            reached += score >= GOALS[env]
            print(f" {score:.1f}", end="", flush=True)
        print(f" ({reached} of {len(args.seeds)})", flush=True)


if __name__ == "__main__":
    main()
