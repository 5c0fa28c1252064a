"""Runs the speed benchmarks one after another, each beside its peer.

A peer is installed on first use, into a virtual environment of its own under --peers. Leave the machine idle
meanwhile. The other scripts in this folder measure how well things are learned, and are run by themselves.
"""

import argparse
import subprocess
import sys
import venv
from pathlib import Path

HERE = Path(__file__).parent
PEERS = {
    "mushroom-rl": "mushroom-rl gymnasium",
    "scikit-learn": "scikit-learn pandas pyarrow",
    "stable-baselines3": "stable-baselines3 sbx-rl ale-py opencv-python-headless",
    "d3rlpy": "d3rlpy",
    "dynaplex": "dynaplex torch",
}
BENCHMARKS = {
    "linear": ("linear_speed.py", "mushroom-rl"),
    "log": ("log_speed.py", "scikit-learn"),
    "cartpole": ("dqn_speed.py cartpole", "stable-baselines3"),
    "cartpole-small": ("dqn_speed.py cartpole-small", "stable-baselines3"),
    "simulators": ("simulator_speed.py", None),
    "planning": ("planning_speed.py", "dynaplex"),
    "pong": ("dqn_speed.py pong", "stable-baselines3"),
    "policy": ("policy_speed.py", "d3rlpy"),
    "convolution": ("convolution.py", None),
    "row": ("one_row.py", None),
    "replay": ("dqn_memory.py Pong", None),
    "analysis": ("analysis.py", None),
    "study": ("studies.py", None),
    "scheduling": ("studies.py --ray", None),
    "startup": ("startup.py", None),
}


def python_with(peer: str, folder: Path) -> Path:
    python, ready = folder / peer / "bin" / "python", folder / peer / "installed"
    if not ready.exists():
        venv.create(folder / peer, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PEERS[peer].split()], check=True)
        ready.touch()
    return python


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; or all")
    parser.add_argument("--peers", type=Path, default=HERE.parent / ".peers")
    args = parser.parse_args()
    for name in set(args.names) - BENCHMARKS.keys():
        parser.error(f"{name} is not one of {', '.join(BENCHMARKS)}")
    for name in args.names or BENCHMARKS:
        command, peer = BENCHMARKS[name]
        script, *flags = command.split()
        beside = ["--peer-python", python_with(peer, args.peers)] if peer else []
        print(f"\n{name}", flush=True)
        subprocess.run([sys.executable, HERE / script, *flags, *beside], check=True)


if __name__ == "__main__":
    main()
