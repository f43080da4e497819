"""What a Python process would do by itself, for the interpreter that the `cortado` command starts in its own."""

import atexit
import os
import signal
import sys


def _reset_signals() -> None:
    # A loader inherits the solver's handlers. It must end when it is told to, but outlive Ctrl-C, after which the
    # solver finishes its iteration.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)


def start() -> None:
    os.register_at_fork(after_in_child=_reset_signals)
    # What a layer prints goes with the log, since the commands write their results to standard output.
    sys.stdout = sys.stderr


def stop() -> None:
    """Run the exit handlers. Finalizing would also wait for the layers' threads, which often never end."""
    if multiprocessing := sys.modules.get("multiprocessing"):
        # Its handler then ends them in place of waiting for them. Ending a pool's workers here would hang the pool.
        for child in multiprocessing.active_children():
            child._config["daemon"] = True
    atexit._run_exitfuncs()
    sys.stderr.flush()
