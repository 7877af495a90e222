import pytest

from sweepflow.errors import SpecError
from sweepflow.plan import Job
from sweepflow.spec import at_start
from tests.spec.support import argv, entry, job_of, jobs_of, refused


def started(job: Job, attempt: int = 1, oom_count: int = 0, resume: str = "", **env: str) -> Job:
    return at_start(job, env=env, attempt=attempt, oom_count=oom_count, resume=resume)


def test_a_job_without_late_values_starts_as_it_is() -> None:
    job = job_of("let: {unused: '${{ attempt }}'}\ninputs: ${{ env.D }}/f")
    assert job.late is None and not job.adapts and started(job, attempt=2) is job


def test_resume_is_left_out_until_there_is_a_checkpoint() -> None:
    job = job_of('args: {lr: 3.10, resume: "${{ job.resume or none }}"}')
    assert argv(job.command) == argv(started(job).command) == ["--lr", "3.10"]
    assert argv(started(job, resume="/c 5").command) == ["--lr", "3.10", "--resume", "/c 5"]
    assert not job.adapts


def test_a_later_attempt_sees_lets_axes_and_branches_that_the_first_did_not() -> None:
    job = job_of(
        """
        matrix: {o: [{lr: 1e-3}]}
        let: {batch: "${{ params.batch // 2 ** job.oom_count }}"}
        run: x ${{ batch }} ${{ 0 if attempt == 1 else [o.lr, index.o, spare, job.id, job.attempt] }}
        env: {TRY: "$A-${{ attempt }}", KEY: {secret: K}}
        """,
        "params: {batch: 32}\nvars: {t: {1e-3: small}}\nlet: {spare: '${{ vars.t[lr] }}'}",
    )
    later = started(job, attempt=3, oom_count=2)
    assert job.adapts and (job.command, job.env) == ("x 32 0", {"TRY": "$A-1"})
    assert (later.command, later.env) == ("x 8 1e-3 0 small a-1e-3 3", {"TRY": "$A-3"})
    assert later.fingerprint == job.fingerprint


def test_a_variable_shows_in_the_plan_and_is_read_at_the_start() -> None:
    job = job_of("run: x ${{ env.D }}/f\nenv: {E: '${{ env.D }}'}")
    assert (job.command, job.env) == ('x "${D}"/f', {"E": "${D}"})
    assert (started(job, D="$a b").command, started(job, D="$a b").env) == ("x '$a b'/f", {"E": "$$a b"})
    with pytest.raises(SpecError, match=r"exp.yaml:4: the variable D is not set"):
        started(job)


@pytest.mark.parametrize(
    "source", ["env.D | default('a b')", "env.get('D', 'a b')", "env['D'] | d('a b', true)"]
)
def test_a_default_works_in_the_plan_and_at_the_start(source: str) -> None:
    job = job_of(f"run: x ${{{{ {source} }}}}")
    assert argv(job.command) == argv(started(job).command) == ["a b"]
    assert argv(job.command, {"D": "v"}) == argv(started(job, D="v").command) == ["v"]


def test_an_expression_may_need_the_variables_real_value() -> None:
    job = job_of(
        "run: x ${{ vars.disk[env.SITE] }} ${{ env.N | int + 1 }} ${{ env.SITE | upper }}",
        "vars: {disk: {lab: /d}}",
    )
    assert started(job, SITE="lab", N="2").command == "x /d 3 LAB"
    refused(entry("run: x ${{ env.A ~ nothing }}"), "unknown name")


@pytest.mark.parametrize(
    "keys",
    [
        "gpus: ${{ attempt }}",
        "if: env.GO",
        "matrix: {m: '${{ env.M }}'}",
        "needs: ${{ late }}",
        "estimate: ${{ job.oom_count }}",
        "outputs: m${{ attempt }}.pt",
        "cwd: ${{ 'a' if env.A else 'b' }}",
        "cwd: ${{ env.A | lower }}",
    ],
)
def test_late_values_cannot_settle_the_plan(keys: str) -> None:
    refused(entry(keys, "let: {late: '${{ attempt }}'}"), "known only when the job starts", line=4)


def test_an_outputs_command_leaves_a_variable_to_bash() -> None:
    job = job_of("outputs:\n  command: test -f ${{ env.D }}/f")
    assert job.outputs[0].value == 'test -f "${D}"/f'


def test_a_secret_cannot_be_written_into_the_command() -> None:
    refused(entry("run: x ${{ env.T }}\nenv: {T: {secret: T}}"), "secret", line=3)


def test_what_is_kept_for_the_start_does_not_grow_with_the_plan() -> None:
    def kept(size: int) -> str | None:
        top = f"vars: {{one: 1, table: {list(range(size))}}}"
        return jobs_of(
            "matrix: {i: '${{ vars.table }}'}\nrun: x ${{ vars.table[i] }} ${{ vars.one * attempt }}", top
        )[0].late

    assert kept(2) == kept(200)
