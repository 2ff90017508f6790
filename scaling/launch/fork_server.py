"""One warm process from which workers are forked, so that only it pays for importing torch and Lightning.

It imports and forks, and nothing else: a process that has used CUDA or OpenMP cannot be forked safely. Unlike the
fork server in `multiprocessing`, it never runs the user's script again, and its children get the environment,
working directory and standard error that the launcher has when it asks for them.
"""

import atexit
import gc
import os
import signal
import subprocess
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from typing import Any, NoReturn

from scaling.errors import LaunchError
from scaling.launch.job import STOP_SIGNALS
from scaling.startup import is_our_process, prepare_process

# Libraries read these once, on import, so each setting of them needs a server of its own.
_READ_ON_IMPORT = ("HF_", "HUGGING", "LD_", "PYTHON", "PYTORCH_", "TORCH", "XDG_")

_servers: dict[frozenset[tuple[str, str]], "ForkServer"] = {}
_private: weakref.WeakSet[Connection] = weakref.WeakSet()


def private(connection: Connection) -> Connection:
    """Keep a connection out of every child, so that its other end sees it close when this process dies."""
    os.set_inheritable(connection.fileno(), False)
    _private.add(connection)
    return connection


def _forget_the_parents() -> None:
    for connection in list(_private):
        connection.close()
    _servers.clear()


def _kill_servers() -> None:
    while _servers:
        _servers.popitem()[1].kill()


os.register_at_fork(after_in_child=_forget_the_parents)
atexit.register(_kill_servers)


@contextmanager
def _sparing_cuda() -> Iterator[None]:
    # Some libraries ask on import whether there is a GPU. Asked this way, torch answers without starting CUDA.
    name = "PYTORCH_NVML_BASED_CUDA_CHECK"
    given = name in os.environ
    os.environ.setdefault(name, "1")
    try:
        yield
    finally:
        if not given:
            del os.environ[name]


@contextmanager
def _as_a_process() -> Iterator[list[int]]:
    """End a forked process after the block, with the last code in the list. It must not return to its parent's code."""
    codes = [1]
    try:
        yield codes
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(codes[-1])


def warm_up() -> None:
    """Import all that a worker needs."""
    with _sparing_cuda():
        from scaling.launch import worker

        worker.preload()
    # What the collector never visits stays shared between the workers.
    gc.freeze()


def _fork_worker(control: Connection, environment: dict[str, str], folder: str, anew: bool) -> int:
    from scaling.launch import worker

    channel, errors = recv_handle(control), recv_handle(control)
    if pid := os.fork():
        os.close(channel)
        os.close(errors)
        return pid
    with _as_a_process() as codes:
        os.dup2(errors, 1)
        os.dup2(errors, 2)
        os.close(errors)
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        if anew:
            os.set_inheritable(channel, True)
            os.execv(sys.executable, [sys.executable, "-P", "-c", f"import {__name__} as me; me.work({channel})"])
        codes.append(worker.serve(private(Connection(channel))))
    raise AssertionError


def _serve(control: Connection) -> NoReturn:
    with _as_a_process() as codes, suppress(EOFError, ConnectionError):
        codes.append(0)
        warm_up()
        control.send("warm")
        while True:
            match control.recv():
                case "fork", environment, folder, anew:
                    control.send(_fork_worker(control, environment, folder, anew))
                case "reap", pid:
                    control.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    raise AssertionError


def may_fork_this_process() -> bool:
    """Tell whether this is the command, and it cannot yet have used torch."""
    return is_our_process() and sys.platform == "linux" and "torch" not in sys.modules


class ForkServer:
    """The launcher's end of a server. Creating one returns at once, while the server warms up."""

    def __init__(self) -> None:
        ours, theirs = Pipe()
        self._control, self._lock, self._warm = private(ours), threading.Lock(), False
        if share_imports := may_fork_this_process():
            # The command needs torch to plan, and this way one import will do for both.
            with _sparing_cuda():
                import scaling.sweep.resolve  # noqa: F401
        # Inherited by every worker, which looks between steps whether one of these is pending.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self._process = None if share_imports else self._spawn(theirs)
            self.pid = self._process.pid if self._process else self._fork(theirs)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()

    @staticmethod
    def _spawn(control: Connection) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as server; server.main({control.fileno()})"],
            env={"OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES"} | os.environ,
            pass_fds=[control.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=2,
        )

    @staticmethod
    def _fork(control: Connection) -> int:
        sys.stdout.flush()
        sys.stderr.flush()
        if pid := os.fork():
            return pid
        os.dup2(2, 1)
        _serve(private(control))

    @property
    def is_alive(self) -> bool:
        with self._lock:
            # A warm server says nothing unasked, so all there can be to read is its end.
            return not self._control.closed and not (self._warm and self._control.poll())

    def _ask(self, request: tuple[Any, ...] | None, *handles: int) -> Any:
        with self._lock:
            try:
                self._warm = self._warm or self._control.recv() == "warm"
                if request is None:
                    return None
                self._control.send(request)
                for handle in handles:
                    send_handle(self._control, handle, self.pid)
                return self._control.recv()
            except BaseException as error:
                # Cut short, an exchange leaves an answer that the next would take for its own.
                self.kill()
                if isinstance(error, EOFError | OSError):
                    raise LaunchError(
                        "the process that starts the workers has died. Its own message, if any, is above. "
                        "Nothing is lost: run the same command again."
                    ) from None
                raise

    def wait_until_warm(self) -> None:
        self._ask(None)

    def fork(self, environment: dict[str, str], anew: bool = False) -> tuple[int, Connection]:
        """Start one process of a worker, and return its id and the connection on which it takes jobs.

        With `anew` it is a new interpreter, and does its own imports.
        """
        ours, theirs = Pipe()
        with theirs:
            return self._ask(("fork", environment, str(Path.cwd()), anew), theirs.fileno(), 2), private(ours)

    def reap(self, pid: int) -> int:
        """Wait for a process to end, and return its exit code. Until then its id is not given to another."""
        try:
            return self._ask(("reap", pid))
        except LaunchError:
            return -signal.SIGKILL

    def kill(self) -> None:
        if self._control.closed:
            return
        self._control.close()
        if self._process:
            self._process.kill()
            self._process.wait()
        else:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)


def fork_server() -> ForkServer:
    """Return this process's server, which is started on first use and then stays until the process ends."""
    settings = frozenset(item for item in os.environ.items() if item[0].startswith(_READ_ON_IMPORT))
    if settings in _servers and not _servers[settings].is_alive:
        _servers.pop(settings).kill()
    if settings not in _servers:
        _servers[settings] = ForkServer()
    return _servers[settings]


def work(channel: int) -> NoReturn:
    from scaling.launch import worker

    prepare_process()
    with _as_a_process() as codes:
        codes.append(worker.serve(private(Connection(channel))))
    raise AssertionError


def main(control: int) -> NoReturn:
    prepare_process()
    _serve(private(Connection(control)))
