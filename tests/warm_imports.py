"""What `warm_command.py` imports once."""

import scaling
from scaling.launch.fork_server import warm_up
from scaling.study.wandb_client import wandb_client

wandb_client()
PUBLIC = [getattr(scaling, name) for name in scaling.__all__]
warm_up()
