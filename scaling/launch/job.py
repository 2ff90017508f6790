"""What a launcher hands to its workers, and how they answer.

A *worker* trains one run at a time, with a process, or *rank*, for each of its devices. A *trunk* is the runs that
differ only in length, and so share their first steps. A *shortage* is a GPU's running out of memory.
"""

import signal
from pathlib import Path

from pydantic import BaseModel

from scaling.study.resources import Resources
from scaling.study.run import Run

STOP_SIGNALS = frozenset({signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP})

# A worker's exit codes. When nothing is left to take, it answers GO_ON and waits for the next job.
GO_ON = 0
STOPPED = 75
RUN_FAILED = 76
# A rank lost its connection to another rank of its worker.
PEER_LOST = 77
# The GPU ran out of memory: because of the run itself, or because other workers hold most of the memory.
OUT_OF_MEMORY = 78
CROWDED_OUT = 79


class Job(BaseModel):
    """Runs to train, trunk by trunk, in a study.

    `trusted` has the hashes of the code that the launcher let run. `shortages` counts, by trunk, how often a card has
    run out of memory.
    """

    study: Path
    trunks: list[list[Run]]
    resources: Resources
    log_to_wandb: bool = True
    trusted: frozenset[str] = frozenset()
    shortages: dict[str, int] = {}
