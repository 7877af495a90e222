"""One attempt, from the moment its GPUs are leased to its verdict."""

import os
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from sweepflow import __version__
from sweepflow.errors import SweepflowError
from sweepflow.gpus.leases import Lease, Leases
from sweepflow.guard import causes, launching
from sweepflow.guard.assignment import Assignment
from sweepflow.guard.causes import Failure
from sweepflow.guard.output import Log, SplitLog
from sweepflow.guard.provenance import Meter, Provenance
from sweepflow.guard.tree import Signals, Tree, witnessed
from sweepflow.guard.variables import own_variables
from sweepflow.guard.verdict import conclude
from sweepflow.guard.watchdog import Watchdog
from sweepflow.guard.workplace import prepare_folder
from sweepflow.store.checkpoints import newest_checkpoint
from sweepflow.store.code import code_of
from sweepflow.store.files import write_record
from sweepflow.store.inputs import read_inputs
from sweepflow.store.logs import lines_of
from sweepflow.store.outputs import lack
from sweepflow.store.paths import expand, job_env, path_variables
from sweepflow.store.records import Attempt, Stop
from sweepflow.words import span

if TYPE_CHECKING:
    from sweepflow.guard.tether import Tether

_BASH = ("bash", "-e", "-o", "pipefail")
_BALLAST_BYTES = 131_072


class Guard:
    def __init__(self, assignment: Assignment, signals: Signals) -> None:
        """Does all that is slow before the lease, while the GPU still serves the job before."""
        self.token = os.urandom(8).hex()
        self._assignment, self._signals, self._job = assignment, signals, assignment.job
        self._folder = assignment.store.folder(assignment.job.id)
        self._real = assignment.rehearsal is None
        self._env = job_env(assignment.job, assignment.inherited)
        self._variables = path_variables(assignment.job, self._env)
        self._inputs = read_inputs(assignment.job, self._env) if self._real else {}
        cwd = Path(expand(assignment.job.cwd, self._env)) if self._real else self._folder.path
        self._cwd = assignment.copy.place_of(cwd) if assignment.copy else cwd
        self._code = assignment.copy.code if assignment.copy else code_of(cwd) if self._real else None
        self._stop: Stop | None = None
        self._failure: Failure | None = None
        self._tether: Tether | None = None

    def begin(self, lease: Lease, *locks: int) -> None:
        """Make the folder ready and record the attempt. Nothing has run if this raises.

        The job holds its lease and the `locks` too, so that they outlast a guard that is killed.
        """
        assignment, self._lease, self._held = self._assignment, lease, (*lease.descriptors, *locks)
        record = prepare_folder(assignment, self._folder)
        number = len(record.attempts) + 1
        self._folder.ballast.parent.mkdir(parents=True, exist_ok=True)
        self._folder.ballast.write_bytes(os.urandom(_BALLAST_BYTES))
        self._log = (SplitLog if assignment.ticket else Log)(
            self._folder.log(number), assignment.secrets.values()
        )
        self._attempt = Attempt(
            number=number,
            token=self.token,
            run_id=assignment.run_id,
            outcome="running",
            started=time.time(),
            fingerprint=assignment.job.fingerprint,
            max_tries=assignment.max_tries,
            inputs=self._inputs,
            used=assignment.used,
            variables=self._variables,
            gpus=tuple(gpu.index for gpu in lease.gpus),
            resumed=number > 1,
            node=assignment.machine.node,
            patience=assignment.machine.patience,
            ticket=assignment.ticket,
        )
        if assignment.machine.node:
            from sweepflow.guard.tether import Tether

            self._tether = Tether(self._folder, assignment.machine.patience)
            self._held += self._tether.descriptors
        self._record = self._folder.save_attempt(record, self._attempt)

    def run(self) -> None:
        self._meter = Meter(self._lease.gpus if self._assignment.machine.kind == "real" else ())
        self._watchdog = Watchdog(self._job, self._meter)
        status = None
        try:
            status = self._work()
        except (OSError, SweepflowError) as error:
            self._log.say(f"the job could not be started: {error}")
            self._failure = causes.diagnose(1, [str(error)], kernel_killed=False)
            if self._failure.cause == causes.SCRIPT:
                self._failure = Failure(causes.NO_START, str(error))
        self._log.close()
        if self._failure and self._failure.cause == causes.FAULTY_GPU:
            with suppress(OSError):
                Leases(self._assignment.store.home, self._assignment.machine).suspect(self._lease.gpus)
        self._lease.give_back()
        ended = replace(self._attempt, ended=time.time(), exit_code=status, unwritten=self._unwritten())
        if not (self._tether and self._tether.snapped):
            conclude(self._assignment, self._record, ended, self._stop, self._failure)

    def _work(self) -> int:
        self._render()
        script = self._folder.script(self._attempt.number)
        script.write_text(self._job.command + "\n", encoding="utf-8", errors="surrogateescape")
        if not self._cwd.is_dir():
            raise SweepflowError(f"its `cwd`, {self._cwd}, is not a folder")
        kills = causes.kernel_kills()
        command = [*_BASH, str(script)] if self._real else ["sleep", f"{self._assignment.rehearsal:.3f}"]
        if self._real:
            command = witnessed(command, self._folder.exit_status(self._attempt.number))
        tree = self._start(command, self._cwd)
        provenance = self._provenance()
        self._save(provenance)
        status = tree.finish(self._should_stop, self._job.grace)
        # A shutdown signals the job and us at once, and the job may be the quicker to end.
        self._heed_requests()
        if status != 0 and not (self._stop or self._failure):
            self._failure = causes.diagnose(
                status, self._lines(), kernel_killed=causes.kernel_kills() > kills
            )
        if self._real:
            self._check_outputs()
        peak, mean = self._meter.peak_bytes, self._meter.mean_percent
        self._save(replace(provenance, ended=time.time(), peak_gpu_memory_bytes=peak, mean_gpu_percent=mean))
        return status

    def _render(self) -> None:
        """Settle the command and the environment, with what is known only now."""
        assignment, attempt, resume = self._assignment, self._attempt, ""
        if self._real and attempt.resumed:
            resume = str(newest_checkpoint(self._folder.path) or "")
        ours = own_variables(assignment, attempt, self._lease, resume)
        inherited = {"PYTHONUNBUFFERED": "1", **assignment.inherited, **ours}
        if self._real:
            inherited |= launching.rendezvous(self._job, inherited)
            inherited |= launching.tracking(self._job, self._record.attempts[0].token)
        if self._real and self._job.late:
            from sweepflow.spec import at_start

            oom_count = causes.oom_count(self._record.attempts)
            self._job = at_start(
                self._job, env=inherited, attempt=attempt.number, oom_count=oom_count, resume=resume
            )
        self._env = {**job_env(self._job, inherited), **ours, "PWD": str(self._cwd)}
        self._job = launching.on_its_lease(self._job, self._env, self._log.say)

    def _start(self, command: list[str], cwd: Path) -> Tree:
        return Tree(
            command,
            cwd=cwd,
            env={**self._env, **self._assignment.secrets},
            keep_open=self._held,
            signals=self._signals,
            sinks=self._log.sinks,
        )

    def _should_stop(self) -> bool:
        self._heed_requests()
        if self._real and (failure := self._watchdog.look(self._log.written)):
            self._failure = replace(failure, lines=causes.last_of(self._lines()))
        if why := self._stop or (self._failure and self._failure.cause):
            self._log.say(f"stopping the job ({why}); it has {span(self._job.grace)} to save its work")
        return bool(why)

    def _heed_requests(self) -> None:
        asked = self._folder.stop_asked(self._attempt)
        self._stop = self._stop or asked or ("interrupted" if self._signals.terminated else None)

    def _check_outputs(self) -> None:
        for output in self._job.outputs:
            if self._stop or self._failure:
                return
            problem = lack(output, expand(output.value, self._env), self._folder.path)
            if output.kind == "command":
                check = self._start([*_BASH, "-c", output.value], self._folder.path)
                status = check.finish(self._should_stop, self._job.grace)
                problem = f"the check `{output.value}` gave exit status {status}" if status else None
            if problem:
                self._failure = self._failure or Failure(
                    causes.OUTPUTS, problem, causes.last_of(self._lines())
                )

    def _unwritten(self) -> tuple[str, ...]:
        """File times are compared with a file's, since a file server's clock need not be ours."""
        optional = [output for output in self._job.outputs if output.optional and self._real]
        paths = [os.path.normpath(self._folder.path / expand(each.value, self._env)) for each in optional]
        since = _changed(self._folder.script(self._record.attempts[0].number))
        return tuple(path for path in paths if _changed(Path(path)) < max(since, 1))

    def _lines(self) -> list[str]:
        return [line for line in lines_of(self._log.tail) if line.strip()]

    def _provenance(self) -> Provenance:
        attempt, diff = self._attempt, self._folder.diff(self._attempt.number)
        if self._code and self._code.diff:
            with suppress(OSError):
                diff.write_text(self._code.diff, errors="surrogateescape")
        return Provenance(
            job=self._job.id,
            attempt=attempt.number,
            run_id=attempt.run_id,
            command=self._job.command,
            cwd=str(self._cwd),
            started=attempt.started,
            sweepflow=__version__,
            host=os.uname().nodename,
            axes=self._job.axes,
            env={name: self._env[name] for name in self._job.env},
            secrets=self._job.secrets,
            git_commit=self._code.commit if self._code else None,
            git_diff=diff.name if diff.exists() else None,
            gpus=self._lease.gpus,
        )

    def _save(self, provenance: Provenance) -> None:
        with suppress(OSError):
            write_record(self._folder.provenance(provenance.attempt), provenance, durable=False)


def _changed(path: Path) -> int:
    try:
        return path.stat().st_ctime_ns
    except OSError:
        return 0
