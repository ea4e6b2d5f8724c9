"""Stopping a child process cleanly, on every platform."""

import os
import signal
import threading


def interrupt_on_stdin_eof() -> None:
    """Raise SIGINT when stdin closes, on the parent's request or at its exit."""
    # On Windows, loading torch's DLLs deadlocks while another thread is blocked reading stdin.
    import torch  # noqa: F401

    def wait_for_eof() -> None:
        os.read(0, 1)
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=wait_for_eof, daemon=True).start()
