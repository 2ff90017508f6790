"""From resolved runs to processes, on this machine or on SLURM."""
