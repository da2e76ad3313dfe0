"""Real CUDA jobs under `joulewatch run`, beside what each knows of itself."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
ONE = [sys.executable, HERE / "job.py"]
TWO = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", *ONE[1:]]
SMALL = ["--rows=64", "--width=64"]
# The command, and the right state and culprit.
JOBS = {
    "healthy": ([*ONE, "--steps=500"], "compute_bound", None),
    "loader behind queued work": ([*ONE, "--load-seconds=0.012"], "compute_bound", None),
    "slow loader": ([*ONE, "--steps=80", "--load-seconds=0.06"], "data_starved", None),
    "tiny kernels": ([*ONE, *SMALL, "--steps=2500"], "host_bound", None),
    "checkpoints": ([*ONE, "--steps=100", "--save-every=10"], "checkpointing", None),
    "late rank": ([*TWO, *SMALL, "--steps=60", "--late-seconds=0.08"], "straggler", 1),
    "rank that stops": ([*TWO, *SMALL, "--steps=30", "--stop-seconds=35"], "hung", 1),
}
FEATURES = ("unsynchronized", "side_stream", "scaled", "graphed", "compiled", "sharded", "trainer", "lightning")


def own_answer(command, log):
    with log.open("w") as errors:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=errors, text=True, check=False)
    answers = [line for line in done.stdout.splitlines() if line.startswith("{")]
    return json.loads(answers[-1]) if answers and "the probe failed" not in log.read_text() else None


def watched(command, folder, name):
    report = folder / f"{name}.json"
    own = own_answer(["joulewatch", "run", "--report", report, "--", *command], folder / f"{name}.log")
    jobs = json.loads(report.read_text())["jobs"] if report.exists() else []
    return (own, jobs[0]) if own and jobs else (print(f"{name}: FAILED, see its log in {folder}"), None)


def verdict(name, folder):
    command, state, rank = JOBS[name]
    own, job = watched(command, folder, name)
    if not own:
        return False
    found = job["state"], (job["culprit"] or {}).get("rank"), job["steps"]
    print(
        f"{name:26} {job['state']:14} culprit {found[1]!s:5} {job['steps']} of {own['steps']} steps of "
        f"{1000 * own['step_seconds']:.1f} ms, {job['gpu_joules_per_step'] or 0:.2f} J against "
        f"{own['joules_per_step']:.2f} J" + " WRONG" * (found != (state, rank, own["steps"]))
    )
    return found == (state, rank, own["steps"])


def untouched(names, folder):
    """All at once, since none is timed."""
    commands = {name: [sys.executable, HERE / "features.py", name] for name in names}
    with ThreadPoolExecutor(2 * len(names)) as pool:
        bare = {name: pool.submit(own_answer, commands[name], folder / f"{name}, bare.log") for name in names}
        runs = {name: pool.submit(watched, commands[name], folder, name) for name in names}
    right = []
    for name in names:
        own, job = runs[name].result()
        same = own == bare[name].result()
        right.append(bool(own) and same and job["steps"] == own["steps"])
        if own:
            print(f"{name:26} {job['steps']} of {own['steps']} steps, losses {'identical' if same else 'DIFFER'}")
    return all(right)
