"""DQN's speed beside Stable-Baselines3 and SBX, at equal settings.

Each library runs in a fresh process. The clock starts after the imports, and counts building, compiling and
learning. valuefn runs twice, and its second run counts, with what it loads from its compile cache.
`cartpole-small` has 64/64 units, and valuefn's twin.

The peers' environment needs: pip install stable-baselines3 sbx-rl ale-py opencv-python-headless
"""

import argparse
import importlib
import subprocess
import sys
import time
from importlib.metadata import version

# CartPole has RL Zoo's settings. Pong has the Nature network, and is past its warm-up almost at once.
CASES = {
    "cartpole": {
        "steps": 50_000, "alpha": 2.3e-3, "batch": 64, "target": 10, "every": 256, "updates": 128,
        "warmup": 1_000, "envs": 1, "exploring": 8_000, "epsilon": 0.04,
    },
    "pong": {
        "steps": 10_000, "alpha": 1e-4, "batch": 32, "target": 1_000, "every": 4, "updates": 1,
        "warmup": 200, "envs": 4, "exploring": 200, "epsilon": 0.01,
    },
}  # fmt: skip
CASES["cartpole-small"] = CASES["cartpole"]
HIDDEN = {"cartpole": (256, 256), "cartpole-small": (64, 64)}
PEERS = {"cartpole": ("stable_baselines3", "sbx"), "pong": ("stable_baselines3",)}
PEERS["cartpole-small"] = PEERS["cartpole"]
PACKAGES = {"valuefn": "valuefn", "stable_baselines3": "stable-baselines3", "sbx": "sbx-rl"}
REPLAY = 100_000


def ours(case: str, steps: int) -> float:
    import valuefn as vf
    from valuefn.neural.methods import CNN, DQN, MLP

    train, given = vf.train, CASES[case]
    shared = {
        name: given[name] for name in ("alpha", "batch", "target", "every", "updates", "warmup", "envs")
    }
    plain = {
        "n": 1,
        "double": False,
        "dueling": False,
        "persist": 1,
        "sampler": "uniform",
        "shift": 0,
        "weight_decay": 0,
        "reward_unit": 1,
        "optimiser_epsilon": 1e-8,
    }
    epsilon = f"1..{given['epsilon']}@{given['exploring']}"
    method = DQN(epsilon=epsilon, replay=REPLAY, loss="huber", clip_gradient=10, **shared, **plain)
    bare = {"standardise": False, "layer_norm": False}
    if case == "pong":
        env, network = "PongNoFrameskip-v4", CNN(size="nature", **bare)
    else:
        env, network = "CartPole-v1", MLP(hidden=HIDDEN[case], **bare)
    clock, began = [], time.perf_counter()
    # `watch` is last called when learning ends, before the final evaluation, which the peers do not make.
    train(
        env,
        method,
        network,
        steps=steps,
        eval_every=2 * steps,
        score=False,
        twin=case == "cartpole-small",
        watch=lambda *_: clock.append(time.perf_counter()),
    )
    return clock[-1] - began


def theirs(library: str, case: str, steps: int) -> float:
    import ale_py  # noqa: F401 (registers the games)
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    module, given = importlib.import_module(library), CASES[case]
    began = time.perf_counter()
    if case == "pong":
        policy, env = "CnnPolicy", VecFrameStack(make_atari_env("PongNoFrameskip-v4", given["envs"]), 4)
    else:
        policy, env = "MlpPolicy", "CartPole-v1"
    agent = module.DQN(
        policy,
        env,
        learning_rate=given["alpha"],
        batch_size=given["batch"],
        buffer_size=REPLAY,
        learning_starts=given["warmup"],
        target_update_interval=given["target"],
        train_freq=given["every"] // given["envs"],
        gradient_steps=given["updates"],
        exploration_fraction=given["exploring"] / steps,
        exploration_final_eps=given["epsilon"],
        policy_kwargs={} if case == "pong" else {"net_arch": [*HIDDEN[case]]},
        seed=0,
    )
    agent.learn(steps)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=list(CASES))
    parser.add_argument("--peer-python", help="the interpreter that has the peers")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--only", choices=list(PACKAGES), help="time one library, in this process")
    args = parser.parse_args()
    steps = args.steps or int(CASES[args.case]["steps"])
    if args.only:
        took = ours(args.case, steps) if args.only == "valuefn" else theirs(args.only, args.case, steps)
        print(version(PACKAGES[args.only]), took)
        return
    seconds = {}
    for library in ("valuefn", "valuefn", *(PEERS[args.case] if args.peer_python else ())):
        python = sys.executable if library == "valuefn" else args.peer_python
        done = subprocess.run(
            [python, *sys.argv, "--only", library], stdout=subprocess.PIPE, text=True, check=True
        )
        release, text = done.stdout.split()[-2:]
        seconds[library] = took = float(text)
        ratio = took / seconds["valuefn"]
        print(
            f"{library} {release}: {took:.1f} s, {steps / took:,.0f} steps/s, {ratio:.2f}×",
            flush=True,
        )


if __name__ == "__main__":
    main()
