"""`template`: shell text around the job's command, or ahead of it."""

import posixpath

from sweepflow.spec import quoting
from sweepflow.spec.bash import HOLE, Scan
from sweepflow.spec.template import joined

PLACEHOLDER = "__COMMAND__"

# The ERR trap is `set -e` until the command has ended. From then on, cleaning up goes on whatever happens.
_AROUND = """\
sweepflow_file={status}
rm -f "$sweepflow_file"
set +e
(
trap 'sweepflow_status=$?; [ -s "$sweepflow_file" ] || exit $sweepflow_status' ERR
{text}
)
sweepflow_status=$?
[ -s "$sweepflow_file" ] && exit "$(cat "$sweepflow_file")"
echo "the template ended, and the command has left no exit status in the job's folder" >&2
exit $((sweepflow_status ? sweepflow_status : 1))"""
_RECORDED = """\
(
set -e -o pipefail
{command}
)
status=$?
echo $status > {status}
exit $status"""


def wrapped(command: str, text: str, placeholder: str, script: str) -> str:
    """The command runs from the file `script`: one simple command can follow `srun` or stand in quotes."""
    parts = text.rstrip().split(placeholder)
    slots = [slot for _, slot in sorted(Scan(HOLE.join(parts)).slots.items())]
    if all(slot.quoting == "comment" for slot in slots):
        return f"{text.rstrip()}\nset -e -o pipefail\n{command}"
    call, status = f"bash {quoting.word(script)}", quoting.word(script + ".status")
    # In quotes it is on its way to another shell, as after `bash -c`.
    calls = [call if slot.quoting == "bare" else quoting.quote(call, slot) for slot in slots]
    recorded = _RECORDED.format(command=command.rstrip("\n"), status=status)
    return f"{writing(script, recorded)}\n{_AROUND.format(status=status, text=joined(parts, calls))}"


def writing(path: str, text: str) -> str:
    """Bash that writes a file, so that a plan's command runs as it stands, here or on a cluster."""
    end = "SWEEPFLOW_END"
    while end in text:
        end += "_"
    folder = posixpath.dirname(path)
    return f"mkdir -p {quoting.word(folder)}\ncat > {quoting.word(path)} <<'{end}'\n{text}\n{end}"
