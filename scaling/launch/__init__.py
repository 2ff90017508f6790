"""From resolved runs to processes, on this machine or on SLURM."""

from scaling.study.claims import require_posix

# This package uses signals and calls that Windows lacks.
require_posix()
