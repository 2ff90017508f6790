"""What the `scaling` command and its workers do first."""

import atexit
import gc
import io
import sys
import warnings

from scaling.printing import harmless

_prepared = False


def is_our_process() -> bool:
    """Tell whether this process is the `scaling` command or a worker, and not a user's script or notebook."""
    return _prepared


def prepare_process() -> None:
    """Make the process-wide changes that a library must not make in a user's script: to warnings, output and gc."""
    global _prepared
    _prepared = True
    warnings.showwarning = lambda message, *_, **__: print(harmless(f"warning: {message}"), file=sys.stderr)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Importing torch makes a million objects that never die. At its default threshold, the garbage collector
    # spends seconds walking them, during the imports and again on exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
