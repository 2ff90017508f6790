"""The share of a worker's time that goes to logging, checkpoints and W&B, by timing those calls themselves.

    python benchmarks/overhead.py [--model ViT-nano] [--largest 4e11] [--rounds 3]

Each round trains five doubling budgets on one trunk, so it saves and loads a checkpoint at every branch. W&B is
offline. The smallest model is the worst case, since these costs come by the step and by the run.
"""

import argparse
import os
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from statistics import median
from unittest.mock import patch

from turns import process

import scaling
from scaling.launch.job import Job
from scaling.study.folder import Study
from scaling.sweep.resolve import Resolver


def charged_to(account, function, seconds, open_accounts):
    """Return `function`, charging its time to `account` and not to the account of its caller."""

    def timed(*arguments, **options):
        start = time.perf_counter()
        open_accounts.append(account)
        try:
            return function(*arguments, **options)
        finally:
            elapsed = time.perf_counter() - start
            seconds[open_accounts.pop()] += elapsed
            seconds[open_accounts[-1]] -= elapsed

    return timed


def one_round(model, largest):
    from scaling.launch.job_loop import JobLoop
    from scaling.launch.wandb_sync import WandbSync
    from scaling.train import history

    recorder = scaling.StudyRecorder
    accounts = {
        "logging": [
            *((callback, "on_train_batch_end") for callback in (recorder, history.History)),
            (scaling.Classifier, "log"),
            (Study, "set_status"),
        ],
        "checkpoints": [(recorder, "_save"), (recorder, "_finish"), (recorder, "setup")],
        "W&B": [(WandbSync, "update"), (WandbSync, "close")],
        "training": [(JobLoop, "work"), (history, "evaluate_now")],
    }
    settings = {"data": "fashion-mnist-small", "model": model, "eval_every": 10**6}
    runs = [Resolver()(settings | {"budget": f"{largest / 2**power:g} flops"}) for power in reversed(range(5))]
    seconds, open_accounts = Counter(), ["outside"]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as patches:
        for account, places in accounts.items():
            for owner, name in places:
                timed = charged_to(account, getattr(owner, name), seconds, open_accounts)
                patches.enter_context(patch.object(owner, name, timed))
        Study.create(folder).register(runs)
        JobLoop(Job(study=folder, trunks=[runs], resources=scaling.Resources()), "timed", lambda: False).work()
    return {account: seconds[account] for account in accounts}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ViT-nano")
    parser.add_argument("--largest", type=float, default=4e11, help="The largest budget, in FLOPs.")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["WANDB_MODE"] = "offline"
    with process(ours=True) as ours:
        rounds = [ours(one_round, options.model, options.largest) for _ in range(options.rounds)]
    for account in rounds[0]:
        print(f"{account}: {', '.join(f'{each[account]:.2f}' for each in rounds)} s")
    shares = [1 - each["training"] / sum(each.values()) for each in rounds]
    print(f"together: {median(shares):.1%} ({min(shares):.1%}-{max(shares):.1%})")


if __name__ == "__main__":
    main()
