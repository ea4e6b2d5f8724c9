"""Run by torchrun: real commands, after each of which every process saves its state.

The argument is a JSON object that maps a working directory to a command's arguments. One launch
serves several commands, since importing torch takes longer than a short run.
"""

import contextlib
import json
import os
import sys
from pathlib import Path

from safetensors.torch import save_file

from gentk import cli
from gentk.runs.serialization import copy_to_cpu
from gentk.training import distributed
from gentk.training.loop import TrainingLoop

train = TrainingLoop.run_plan


def train_and_save_replica(loop):
    train(loop)
    save_file(copy_to_cpu(loop.state.get_tensors()), f"replica-{os.environ['RANK']}.safetensors")


TrainingLoop.run_plan = train_and_save_replica
for index, (directory, arguments) in enumerate(json.loads(sys.argv[1]).items()):
    Path(directory).mkdir(exist_ok=True)
    with contextlib.chdir(directory):
        if index:  # torchrun's store still holds the keys of the first process group
            distributed.STORE_PATH_VARIABLE = "REPLICA_STORE"
            os.environ["REPLICA_STORE"] = str(Path("store").absolute())
        try:
            cli.main([*arguments, "--device", "cpu"])
        except SystemExit as system_exit:
            if system_exit.code:
                raise
