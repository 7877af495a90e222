"""A small real HTTP service, and jobs that use it."""

import sys

from tests.support.lab import PROBE

SERVER = f"{sys.executable} -m http.server --bind 127.0.0.1 ${{{{ job.port }}}}"
ASK = "echo > /dev/tcp/${{ uses.server.host }}/${{ uses.server.port }}"


def service(**more):
    ready = {"ready": "echo > /dev/tcp/127.0.0.1/${{ job.port }}", "timeout": "2m"}
    return {"run": f"echo $$ > $PROBE/$SWEEPFLOW_JOB_ID.pid; exec {SERVER}", "service": ready, **more}


def user(seconds=0, **more):
    return {"run": f"{ASK}; {PROBE} {seconds}", "uses": "server", **more}
