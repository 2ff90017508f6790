"""The `scaling` command in a process of its own, forked from one that has done its imports, which take ten seconds."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["warm_imports"])


def _main(arguments, environment, folder, outputs, own_session):
    from scaling.cli import main
    from scaling.launch import fork_server

    if own_session:
        os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, name in enumerate(("out", "err"), 1):
        os.dup2(os.open(Path(outputs, name), os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    # It has imported torch, but not used it.
    fork_server.may_fork_this_process = lambda: True
    sys.argv = ["scaling", *arguments]
    main()


class WarmCommand:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, arguments, env, cwd=None, start_new_session=False):
        self.args, self._outputs = arguments, tempfile.TemporaryDirectory()
        options = (arguments, env, cwd or Path.cwd(), self._outputs.name, start_new_session)
        self._process = _CONTEXT.Process(target=_main, args=options)
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    def send_signal(self, number):
        os.kill(self.pid, number)

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def communicate(self, timeout):
        self._process.join(timeout)
        assert self.poll() is not None, "gave up waiting"
        with self._outputs as folder:
            return [Path(folder, name).read_text() for name in ("out", "err")]
