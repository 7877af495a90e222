import os
import pty
import subprocess
import sys
from contextlib import suppress

from sweepflow.cli.status_watch import frame
from tests.report.support import finish, target
from tests.support.lab import WAIT


def fail(study, job, cause, line):
    finish(study, job, outcome="failed", run_id="run-1", cause=cause, detail="exit status 1", lines=(line,))


def crowded(bench):
    name = "a-name-that-is-much-too-long-for-any-column-of-a-narrow-terminal"
    bench.open({name: {"matrix": {"n": list(range(60))}, "gpus": 1}})
    for n in range(3):
        fail(bench.study, f"{name}-{n}", "CUDA out of memory", f"tried to allocate {n} GiB " + "宽" * 90)
    fail(bench.study, f"{name}-3", "script error", "KeyError: 'lr'")
    fail(bench.study, f"{name}-4", "script error", "ValueError: no")
    return name


def test_a_frame_fits_80_by_24_and_groups_failures_by_cause(bench):
    crowded(bench)
    lines = frame([target(bench.study).status()], 80, 24)
    assert len(lines) == 24
    assert max(line.cell_len for line in lines) == 80
    text = "\n".join(line.plain for line in lines)
    assert text.count("3 × CUDA out of memory") == 1
    assert text.count("1 × script error") == 2
    assert "narrow-terminal-5 " in text
    assert "more lines" in lines[-1].plain


def test_plain_status_quotes_one_log_for_each_cause(bench):
    name = crowded(bench)
    printed = bench.lab.cli("status", "bench")
    assert f"{name}-0, {name}-1, {name}-2 failed: CUDA out of memory" in printed
    assert printed.count("whole log:") == 3


def test_down_a_pipe_it_is_plain_and_ends_with_the_run(bench):
    bench.open({"a": {"run": WAIT, "gpus": 1}})
    task = bench.in_background("a")
    bench.study.started("a")
    watch = bench.lab.spawn("status", "--watch", env={"FORCE_COLOR": "1"})
    assert any(line.startswith("  GPU 0 a for ") for line in watch.stdout)
    bench.study.let_end()
    task.result()
    bench.close()
    rest = watch.stdout.read()
    assert (watch.wait(), rest.splitlines()[-1]) == (0, "bench: 1 done")
    assert "\x1b" not in rest


def test_on_a_terminal_it_has_colour(bench):
    crowded(bench)
    bench.close()
    ours, theirs = pty.openpty()
    env = {"TERM": "xterm", "COLUMNS": "80", "LINES": "24", "NO_COLOR": ""}
    watch = bench.lab.spawn("status", "bench", "-w", env=env, stdout=theirs)
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    assert watch.wait() == 0
    assert b"\x1b[1;31mFailed" in shown


def test_bash_completes_commands_and_options(lab):
    def complete(*words):
        script = f"""
            eval "$(_SWEEPFLOW_COMPLETE=source_bash sweepflow)"
            COMP_WORDS=(sweepflow {" ".join(words)}); COMP_CWORD={len(words)}
            _sweepflow_completion sweepflow; echo "${{COMPREPLY[@]}}"
        """
        env = lab.env | {"PATH": f"{os.path.dirname(sys.executable)}:{lab.env['PATH']}"}  # noqa: PTH120
        return subprocess.check_output(["bash", "-c", script], env=env, text=True).split()

    assert complete("rep") == ["report", "reproduce"]
    assert complete("status", "--wa") == ["--watch"]


def test_bare_status_puts_each_name_above_its_table(lab):
    for name in ("first", "second"):
        fail(lab.study(name, {f"of-{name}": {}}), f"of-{name}", "script error", "no")
    starts = [line.split()[0] for line in lab.cli("status").splitlines() if line[:1].isalpha()]
    assert list(dict.fromkeys(starts)) == ["first:", "job", "of-first", "second:", "of-second"]
