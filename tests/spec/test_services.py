"""`service` and `uses`."""

import socket
import subprocess

import pytest

from sweepflow.plan import Endpoint, Job, LateValues, Service
from sweepflow.spec import at_start
from tests.spec.support import entry, job_of, plan_of, refused, schema_errors

SERVED = """
jobs:
  server:
    matrix: {model: [a, b]}
    run: serve ${{ model }} --port ${{ job.port }}
    service: {ready: "curl -sf localhost:${{ job.port }}/health", timeout: 5m}
  score:
    matrix: {model: [a, b], task: [math, code]}
    uses: server
    run: x http://${{ uses.server.host }}:${{ uses.server.port }}
"""
LATE = LateValues(services={f"server-{m}": Endpoint(f"server-{m}", "t", m * 2, ord(m)) for m in "ab"})


def started(job: Job, late: LateValues | None = None, port: int = 0) -> Job:
    return at_start(job, env={}, attempt=1, oom_count=0, resume="", late=late, port=port)


def test_users_are_joined_to_their_service_and_learn_its_address_at_their_start() -> None:
    plan = plan_of(SERVED)
    server, user = plan.by_id["server-b"], plan.by_id["score-b-math"]
    assert (user.uses, user.needs, user.after) == (("server-b",), (), ())
    assert user.command == "x http://'<uses.server.host>':'<uses.server.port>'"
    assert started(user, LATE).command == "x http://bb:98"
    assert started(user) == user and started(server) == server
    assert started(server, port=4000).command == "serve b --port 4000"
    assert started(server, port=4000).service == Service("curl -sf localhost:4000/health", 300)
    assert not plan.warnings and not schema_errors(SERVED)


def test_how_readiness_is_checked_makes_nothing_stale() -> None:
    def fingerprints(text: str) -> list[str]:
        return [job.fingerprint for job in plan_of(text).jobs]

    assert fingerprints(SERVED) == fingerprints(
        SERVED.replace("/health", "/${{ job.port + 1 }}").replace("5m", "1h")
    )
    assert (
        fingerprints(SERVED)[0]
        != fingerprints(SERVED.replace("port ${{ job.port", "port ${{ 1 + job.port"))[0]
    )


def test_by_default_it_is_ready_once_it_listens() -> None:
    job = plan_of("jobs: {s: {run: x, service: true}, u: {run: y, uses: s}}").jobs[0]
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        service = started(job, port=server.getsockname()[1]).service
        assert service and service.timeout == 600
        assert subprocess.run(["bash", "-c", service.ready], capture_output=True).returncode
        server.listen()
        assert not subprocess.run(["bash", "-c", service.ready]).returncode


def test_a_job_can_use_several_services_of_one_entry() -> None:
    judge = "  judge:\n    uses: server\n    run: x ${{ uses.server.jobs | map(attribute='port') }}\n"
    assert started(plan_of(SERVED + judge).by_id["judge"], LATE).command == "x 97 98"
    refused(SERVED + judge.replace("jobs |", "port |"), "2 services", "uses.server.jobs")


def test_an_axis_or_a_let_may_still_be_called_uses() -> None:
    assert job_of("matrix: {uses: [3]}\nrun: x ${{ uses }}").command == "x 3"
    assert started(job_of("let: {uses: 2}\nrun: x ${{ uses + attempt }}")).command == "x 3"


@pytest.mark.parametrize(
    ("jobs", "words"),
    [
        ("s: {run: x, service: true}, u: {run: y, needs: s}", ("'needs'", "write uses: s")),
        ("s: {run: x, service: true}, u: {run: y, after: s}", ("'after'", "write uses: s")),
        ("s: {run: x}, u: {run: y, uses: s}", ("no service", "needs: s")),
        ("s: {run: x, service: true, needs: u}, u: {run: y, uses: s}", ("cycle", "u uses s")),
        ("s: {run: x, service: true, uses: t}, t: {run: y, service: true, uses: s}", ("cycle",)),
        ("s: {run: x, service: {ready: ''}}", ("empty",)),
        ("s: {run: x, service: {redy: y}}", ("'ready'",)),
        ("s: {run: x, service: {timeout: 10}}", ("unit",)),
        ("s: {run: x, service: true, goal: {loss: min}}", ("no result",)),
        ("u: {run: 'y ${{ job.port }}'}", ("only a service",)),
        ("u: {run: 'y ${{ uses.s.port }}'}", ("add uses: s",)),
        (
            "s: {run: x, service: true}, u: {run: y, uses: s, cwd: '${{ uses.s.host }}'}",
            ("when the job starts",),
        ),
        (
            "s: {run: x, service: true, matrix: {n: [1, 2]}, max_parallel: 1}, u: {run: y, uses: s}",
            ("raise it to 2",),
        ),
    ],
)
def test_what_cannot_work_is_refused(jobs: str, words: tuple[str, ...]) -> None:
    refused(f"jobs: {{{jobs}}}", *words)


def test_a_service_needs_the_local_backend() -> None:
    refused("backend: slurm" + SERVED, "backend: local", line=6)


def test_a_service_that_nothing_uses_is_a_warning() -> None:
    (warning,) = plan_of(entry("service: true")).warnings
    assert "never starts" in warning.message


def test_a_user_depends_on_all_that_its_services_depend_on() -> None:
    text = """
    jobs:
      fit: {run: x}
      tune: {run: x, matrix: {n: [1, 2]}, goal: {loss: min}}
      user: {run: x, uses: proxy, inputs: own.txt}
      proxy: {run: x, service: true, uses: server}
      server:
        run: serve ${{ needs.tune.best.dir }}
        service: true
        needs: [fit, tune]
        cwd: /srv
        env: {M: big}
        inputs: $M.bin
    """
    user = plan_of(text).by_id["user"]
    assert (user.needs, user.after, user.inputs) == (
        ("fit",),
        ("tune-1", "tune-2"),
        ("own.txt", "/srv/big.bin"),
    )
    assert [(use.entry, use.fields) for use in user.best_of] == [("tune", ("dir",))]
    assert user.fingerprint != plan_of(text.replace("serve ", "serve -q ")).by_id["user"].fingerprint
