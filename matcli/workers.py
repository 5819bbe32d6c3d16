"""Worker processes, for batches with so much Python code that threads would queue for the interpreter lock.

They are not those of `multiprocessing`, which run the caller's script again and outlive a parent that is killed.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, Self

from matcli.allocator import reuse_freed_memory
from matcli.progress import silence_libraries
from matcli.threads import set_threads


class Workers:
    """Gives each thread that asks for it a process of its own. They all end with the `with` block."""

    def __init__(self) -> None:
        self._of_thread = threading.local()
        self._closing = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._closing.close()

    def call[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Return `function(*arguments)` from this thread's process, or raise its exception. All must be picklable."""
        if not hasattr(self._of_thread, "connection"):
            self._of_thread.connection = self._start()
        try:
            self._of_thread.connection.send((function, arguments))
            result, error = self._of_thread.connection.recv()
        except EOFError, ConnectionError:
            raise InterruptedError("a worker process was killed; if memory ran out, lower --threads") from None
        if error:
            raise error
        return result

    def _start(self) -> Connection:
        """Start a process, and return the connection to it."""
        ours, theirs = Pipe()
        self._closing.enter_context(ours)
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},  # So that it imports the same matcli.
                process_group=0,  # Ctrl-C is for the parent, which then ends its workers.
            )
        self._closing.enter_context(process)
        self._closing.callback(process.kill)
        return ours


def _serve(parent: Connection) -> None:
    """Answer each call with its result and its exception, until the parent is gone."""
    set_threads(1)
    silence_libraries()
    reuse_freed_memory()
    with suppress(EOFError, ConnectionError):
        while True:
            function, arguments = parent.recv()
            try:
                result = function(*arguments)
            except Exception as error:
                parent.send((None, error))
            else:
                parent.send((result, None))


if __name__ == "__main__":
    _serve(Connection(sys.stdin.fileno()))
