"""One warm process from which workers are forked, so that only it pays for importing torch and Lightning.

It imports and forks, and nothing else: a process that has used CUDA or OpenMP cannot be forked safely. Unlike the
fork server in `multiprocessing`, it never runs the user's script again, and its children get the environment,
working directory and standard error that the launcher has when it asks for them.

The server is a new interpreter (`_spawn_server`), except in the `scaling` command, which forks itself to save a
second import (`_fork_command`).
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
from collections.abc import Callable, Iterator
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

_STDOUT = 1
_STDERR = 2

# The servers of this process, by the values of those variables.
_servers: dict[frozenset[tuple[str, str]], "ForkServer"] = {}
_parent_only: weakref.WeakSet[Connection] = weakref.WeakSet()


def _kept_from_children(connection: Connection) -> Connection:
    """Keep a connection out of every child, so that its other end sees it close when this process dies."""
    os.set_inheritable(connection.fileno(), False)
    _parent_only.add(connection)
    return connection


def _drop_inherited_connections() -> None:
    for connection in list(_parent_only):
        connection.close()
    _servers.clear()


def _kill_servers() -> None:
    while _servers:
        _, server = _servers.popitem()
        server.kill()


os.register_at_fork(after_in_child=_drop_inherited_connections)
atexit.register(_kill_servers)


@contextmanager
def _without_starting_cuda() -> Iterator[None]:
    # Some libraries ask on import whether there is a GPU. With this variable, torch answers without starting CUDA.
    name = "PYTORCH_NVML_BASED_CUDA_CHECK"
    was_set = name in os.environ
    os.environ.setdefault(name, "1")
    try:
        yield
    finally:
        if not was_set:
            del os.environ[name]


def _run_and_exit(main: Callable[[], int]) -> NoReturn:
    """End this process with the code that `main` returns. A forked process must never return to its parent's code."""
    code = 1
    try:
        code = main()
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(code)


def _python_calling(function: Callable[[int], NoReturn], descriptor: int) -> list[str]:
    """Return the command for a new interpreter that passes a file descriptor to a function of this module."""
    name = function.__name__
    return [sys.executable, "-P", "-c", f"from {__name__} import {name}; {name}({descriptor})"]


def warm_up() -> None:
    """Import all that a worker needs."""
    with _without_starting_cuda():
        from scaling.launch import worker

        worker.preload()
    # The garbage collector never touches frozen objects, so their memory stays shared between the workers.
    gc.freeze()


def _serve_jobs(channel: int) -> int:
    from scaling.launch import worker

    return worker.serve(_kept_from_children(Connection(channel)))


def _worker_main(channel: int) -> NoReturn:
    prepare_process()
    _run_and_exit(lambda: _serve_jobs(channel))


def _fork_worker(control: Connection, environment: dict[str, str], folder: str, new_interpreter: bool) -> int:
    """Fork a worker's process, and return its id. The launcher sends its channel for jobs and its stderr next."""
    channel = recv_handle(control)
    stderr = recv_handle(control)

    def become_worker() -> int:
        os.dup2(stderr, _STDOUT)
        os.dup2(stderr, _STDERR)
        os.close(stderr)
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        if new_interpreter:
            os.set_inheritable(channel, True)
            os.execv(sys.executable, _python_calling(_worker_main, channel))
        return _serve_jobs(channel)

    pid = os.fork()
    if pid == 0:
        _run_and_exit(become_worker)
    os.close(channel)
    os.close(stderr)
    return pid


def _serve_requests(control: Connection) -> int:
    """Fork and reap workers until the launcher hangs up."""
    _kept_from_children(control)
    with suppress(EOFError, ConnectionError):
        warm_up()
        control.send("warm")
        while True:
            match control.recv():
                case "fork", environment, folder, new_interpreter:
                    control.send(_fork_worker(control, environment, folder, new_interpreter))
                case "reap", pid:
                    _, wait_status = os.waitpid(pid, 0)
                    control.send(os.waitstatus_to_exitcode(wait_status))
    return 0


def _server_main(control: int) -> NoReturn:
    prepare_process()
    _run_and_exit(lambda: _serve_requests(Connection(control)))


@contextmanager
def _stop_signals_blocked() -> Iterator[None]:
    """Block the stop signals. A server started in this block inherits the mask, and so do its workers."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _spawn_server(control: Connection) -> subprocess.Popen[bytes]:
    """Start the server as a new interpreter. This is safe from any process, such as a notebook that has used CUDA."""
    with _stop_signals_blocked():
        return subprocess.Popen(
            _python_calling(_server_main, control.fileno()),
            # Without this, macOS kills a forked child that uses Objective-C.
            env={"OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES"} | os.environ,
            pass_fds=[control.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=_STDERR,
        )


def _fork_command(control: Connection) -> int:
    """Start the server as a fork of this process, and return its id. Only for use where `may_fork_this_process`.

    Importing torch and Lightning takes about 7 s of a core. The command needs them too, to plan its runs, so it
    imports them first and the server inherits them. With `_spawn_server`, every command would pay that twice.
    """
    with _without_starting_cuda():
        import scaling.sweep.resolve  # noqa: F401
    sys.stdout.flush()
    sys.stderr.flush()
    with _stop_signals_blocked():
        pid = os.fork()
        if pid == 0:
            os.dup2(_STDERR, _STDOUT)
            _run_and_exit(lambda: _serve_requests(control))
    return pid


def may_fork_this_process() -> bool:
    """Tell whether this process is the `scaling` command on Linux, and has not imported torch yet."""
    return is_our_process() and sys.platform == "linux" and "torch" not in sys.modules


class ForkServer:
    """The launcher's end of a server. Creating one returns at once, while the server warms up."""

    def __init__(self) -> None:
        launcher_end, server_end = Pipe()
        self._control = _kept_from_children(launcher_end)
        self._lock = threading.Lock()
        self._warm = False
        self._process: subprocess.Popen[bytes] | None = None
        with server_end:
            if may_fork_this_process():
                self.pid = _fork_command(server_end)
            else:
                self._process = _spawn_server(server_end)
                self.pid = self._process.pid

    @property
    def is_alive(self) -> bool:
        with self._lock:
            # A warm server only answers requests, so a readable connection means that it has closed.
            return not self._control.closed and not (self._warm and self._control.poll())

    def _ask(self, request: tuple[Any, ...] | None, *handles: int) -> Any:
        """Wait until the server is warm. Then send it any request, with file descriptors, and return its reply."""
        with self._lock:
            try:
                if not self._warm:
                    self._warm = self._control.recv() == "warm"
                if request is None:
                    return None
                self._control.send(request)
                for handle in handles:
                    send_handle(self._control, handle, self.pid)
                return self._control.recv()
            except BaseException as error:
                # An interrupted request leaves a reply in the pipe, which the next request would mistake for its own.
                self.kill()
                if isinstance(error, EOFError | OSError):
                    raise LaunchError(
                        "the process that starts the workers has died. Its own message, if any, is above. "
                        "Nothing is lost: run the same command again."
                    ) from None
                raise

    def wait_until_warm(self) -> None:
        self._ask(None)

    def fork(self, environment: dict[str, str], *, new_interpreter: bool) -> tuple[int, Connection]:
        """Start one process of a worker, and return its id and the connection on which it takes jobs."""
        launcher_end, worker_end = Pipe()
        request = ("fork", environment, str(Path.cwd()), new_interpreter)
        with worker_end:
            pid = self._ask(request, worker_end.fileno(), _STDERR)
        return pid, _kept_from_children(launcher_end)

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
    settings = frozenset((name, value) for name, value in os.environ.items() if name.startswith(_READ_ON_IMPORT))
    if settings in _servers and not _servers[settings].is_alive:
        _servers.pop(settings).kill()
    if settings not in _servers:
        _servers[settings] = ForkServer()
    return _servers[settings]
