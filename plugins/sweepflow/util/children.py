"""Collects ended child processes. It loads no psutil, which would delay the start of a job."""

import os
import subprocess


def reap(main: subprocess.Popen[bytes]) -> bool:
    """Collect the children that have ended, note the status of `main`, and return whether any is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == main.pid:
                main.returncode = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return False
    return True
