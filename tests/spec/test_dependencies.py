import pytest

from sweepflow.plan import Gate, Job, Output
from tests.spec.support import argv, entry, job_of, plan_of, refused

GRID = "jobs:\n  t: {matrix: {m: [x, y], lr: [1e-3, 1]}, run: x}\n  one: {run: x}\n"


def last(keys: str) -> Job:
    return plan_of(GRID + f"  z: {{{keys}{'' if 'run:' in keys else ', run: x'}}}\n").jobs[-1]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("needs: one", "one"),
        ("needs: t", "t-x-1e-3 t-x-1 t-y-1e-3 t-y-1"),
        ("needs: [t-y-1, [one, one]]", "t-y-1 one"),
        ("matrix: {m: y}, needs: t", "t-y-1e-3 t-y-1"),
        ("matrix: {lr: 0.001, other: 1}, needs: t", "t-x-1e-3 t-y-1e-3"),
        ("matrix: {cell: [{m: x, lr: 1}]}, needs: t", "t-x-1"),
        ("matrix: {m: y, lr: 1}, needs: {job: t, join: [lr]}", "t-x-1 t-y-1"),
        ("matrix: {m: y}, needs: {job: t, join: [], where: {lr: 1}}", "t-x-1 t-y-1"),
        ("matrix: {m: y, lr: 1}, needs: {job: t, where: {m: [x]}}", "t-x-1"),
        ("matrix: {m: w}, needs: {job: t, optional: true}", ""),
        ("needs: [{job: nowhere, if: false}, {job: one, if: '1 < 2'}]", "one"),
        ("needs: \"${{ ['one', {'job': 't', 'where': {'m': 'x', 'lr': 1} }] }}\"", "one t-x-1"),
    ],
)
def test_which_jobs_an_entry_names(keys: str, expected: str) -> None:
    assert list(last(keys).needs) == expected.split()


def test_needs_gives_folders_and_axes_for_after_too() -> None:
    job = last(
        "matrix: {m: x}, needs: one, after: t, "
        "run: \"x ${{ needs.one.dir }} ${{ needs.t.dirs }} ${{ needs.t.jobs | map(attribute='axes.lr') }}\""
    )
    assert job.after == ("t-x-1e-3", "t-x-1")
    assert argv(job.command) == [*(f"/home/runs/exp/{name}" for name in ("one", *job.after)), "1e-3", "1"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("needs: onee", "did you mean 'one'"),
        ("needs: 'one, t'", "write a list"),
        ("matrix: {m: [v, w]}, needs: t", "'t' has none with m: 'v'"),
        ("needs: {job: t, where: {rl: 1}}", "no axis 'rl'"),
        ("needs: {job: t, join: [m]}", "not an axis of this job"),
        ("needs: {job: t, optinal: true}", "did you mean 'optional'"),
        ("releases: [nobody]", "no job's name or id"),
        ("reservation: r", "no reservation 'r'"),
        ("needs: t, cwd: '${{ needs.t.dir }}'", "4 jobs"),
        ("cwd: '${{ needs.t.dir }}'", "does not depend on 't'"),
    ],
)
def test_a_wrong_dependency_is_refused(keys: str, words: str) -> None:
    refused(GRID + f"  z: {{{keys}, run: x}}\n", words, line=4)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("needs: b", "after: a"),
        ("wait_for: /d/f", "needs: a, outputs: /d/f"),
        ("hold: true", "needs: a, releases: a"),
    ],
)
def test_a_cycle_is_shown(a: str, b: str) -> None:
    refused(
        f"jobs:\n  a: {{run: x, {a}}}\n  b: {{run: x, {b}}}\n  c: {{run: x, needs: b}}", "a -> b -> a", line=2
    )


def test_a_hold_with_another_releaser_is_no_cycle() -> None:
    plan = plan_of(
        "jobs: {a: {run: x, hold: on}, b: {run: x, needs: a, releases: a}, c: {run: x, releases: a}}"
    )
    assert plan.by_id["c"].releases == ("a",)


def test_a_chain_thousands_deep_and_a_fan_in_of_thousands() -> None:
    plan = plan_of("""
        jobs:
          end: {needs: step, run: x}
          step:
            matrix: {i: "${{ range(3000) }}"}
            needs: {job: step, where: {i: "${{ i - 1 }}"}, if: i > 0}
            run: x
    """)
    assert len(plan.by_id["end"].needs) == 3000
    assert plan.by_id["step-2999"].needs == ("step-2998",)


@pytest.mark.parametrize(
    ("output", "waiter", "found"),
    [
        ("m.pt", "wait_for: /home/runs/exp/w/./m.pt", True),
        ("m.pt", "wait_for: m.pt", False),
        ("$D/m.pt", "wait_for: '${D}//m.pt'", True),
        ("~/m.pt", "wait_for: '${{ env.HOME }}/m.pt'", True),
        ("/project/d/m.pt", "wait_for: ../m.pt, cwd: d/e", True),
        ("/d/m.pt", "wait_for: $D/m.pt, env: {D: /d}", True),
        ("{glob: /m.pt}", "wait_for: /m.pt", False),
    ],
)
def test_a_gate_knows_the_job_that_writes_its_file(output: str, waiter: str, found: bool) -> None:
    plan = plan_of(f"jobs: {{w: {{run: x, outputs: [{output}]}}, r: {{run: x, {waiter}}}}}")
    assert plan.by_id["r"].gates[0].producers == (("w",) if found else ())


def test_a_job_does_not_open_its_own_gate() -> None:
    assert job_of("wait_for: /f\noutputs: /f").gates == (Gate("/f"),)


def test_every_form_of_output() -> None:
    job = job_of("""
        outputs:
          - [model.pt, {path: PASS, optional: yes}]
          - {path: "${{ fail('looked at') }}", if: "${{ false }}"}
          - {glob: "e/*.json", at_least: "${{ 3 }}"}
          - {trainer_state: .}
          - command: test -f ${{ 'a b' }} -a -d $HOME
    """)
    assert job.outputs == (
        Output("path", "model.pt"),
        Output("path", "PASS", optional=True),
        Output("glob", "e/*.json", at_least=3),
        Output("trainer_state", "."),
        Output("command", "test -f 'a b' -a -d $HOME"),
    )
    refused(entry("outputs: [{path: a, glob: b}]"), "2 kinds", line=3)


@pytest.mark.parametrize(
    ("written", "path", "cwd"),
    [
        ("~/$A/$$b", "~/$A/$$b", "~/$A/$$b"),
        ("${{ '$A' }}/b", "$$A/b", "/project/$$A/b"),
        ("${{ '$A' | raw }}/b", "$A/b", "$A/b"),
        ("${{ '~/b' }}", "./~/b", "/project/~/b"),
        ("${{ '~' }}/b", "./~/b", "/project/~/b"),
        ("$A${{ 'b' }}", "${A}b", "${A}b"),
        ("${{ env.A }}/b", "${A}/b", "${A}/b"),
        ("${{ env.A | default('/d') }}/b", "${A:-/d}/b", "${A:-/d}/b"),
    ],
)
def test_only_the_users_own_text_is_left_to_expand(written: str, path: str, cwd: str) -> None:
    job = job_of(f"inputs: {written}\ncwd: {written}")
    assert (job.inputs, job.cwd) == ((path,), cwd)


def test_an_axis_may_mix_plain_values_with_an_empty_mapping() -> None:
    plan = plan_of("jobs: {a: {run: x, matrix: {n: [1, {}]}}, b: {run: x, needs: {job: a, where: {n: 1}}}}")
    assert plan.by_id["b"].needs == ("a-1",)
