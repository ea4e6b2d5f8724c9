"""`--devices N`: the same command in N processes on this machine."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from gentk.data.parallel import CPU_COUNT
from gentk.errors import GentkError
from gentk.plugin.settings import STORE_PATH_VARIABLE

#: Seconds that the remaining workers get after one has failed, or has stopped at an interrupt.
_FAILURE_TIMEOUT, _INTERRUPT_TIMEOUT = 5, 120
INTERRUPTED = 130


def launch_workers(process_count: int, arguments: Sequence[str]) -> int:
    """Run `gentk ARGUMENTS` in `process_count` workers, and return their exit status."""
    threads = str(max(1, CPU_COUNT // process_count))
    loopback = {"linux": "lo", "darwin": "lo0"}.get(sys.platform)
    default_environment = {"OMP_NUM_THREADS": threads} | (
        {"GLOO_SOCKET_IFNAME": loopback} if loopback else {}
    )
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as exit_stack:
        rendezvous = {
            STORE_PATH_VARIABLE: str(Path(directory, "store")),
            "WORLD_SIZE": str(process_count),
        }
        workers = []
        for rank in map(str, range(process_count)):
            environment = (
                default_environment | os.environ | rendezvous | {"RANK": rank, "LOCAL_RANK": rank}
            )
            command = [sys.executable, "-m", "gentk", *arguments]
            worker = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment)
            workers.append(exit_stack.enter_context(worker))
            exit_stack.callback(worker.kill)

        def request_stop(_signum: int, _frame: object) -> None:
            for worker in workers:
                assert worker.stdin
                worker.stdin.close()

        for signum in (signal.SIGINT, signal.SIGTERM):
            exit_stack.callback(signal.signal, signum, signal.signal(signum, request_stop))
        while all(worker.poll() is None for worker in workers):
            time.sleep(0.1)
        # After a failure, the other workers may block forever in a collective.
        failed = any(worker.returncode not in (None, 0) for worker in workers)
        stopped = any(worker.returncode == INTERRUPTED for worker in workers)
        timeout = None if not failed else _INTERRUPT_TIMEOUT if stopped else _FAILURE_TIMEOUT
        with contextlib.suppress(subprocess.TimeoutExpired):
            for worker in workers:
                worker.wait(timeout)
        statuses = [worker.returncode for worker in workers if worker.returncode is not None]
    if min(statuses) < 0:
        raise GentkError(f"A worker was killed by signal {-min(statuses)}. Continue with --resume.")
    return max(statuses)
