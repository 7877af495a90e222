"""One attempt, from the moment its GPUs are leased to its verdict."""

import os
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Any, TypeVar

from sweepflow import __version__
from sweepflow.errors import SweepflowError
from sweepflow.guard import causes, environment, frameworks
from sweepflow.guard.assignment import Assignment
from sweepflow.guard.causes import Failure
from sweepflow.guard.environment import own_variables
from sweepflow.guard.output import Log, SplitLog
from sweepflow.guard.packages import PythonFinder
from sweepflow.guard.preparing import inputs_of, prepare_folder
from sweepflow.guard.priority import niceness
from sweepflow.guard.retrying import confirmed_lack, retried
from sweepflow.guard.serving import ReadyProbe, ServiceWatch
from sweepflow.guard.tree import Signals, Tree, witnessed
from sweepflow.guard.verdict import NEEDLESS_ONCE_DONE, conclude, stop_signal_of
from sweepflow.guard.watches import Watches
from sweepflow.plan import LateValues
from sweepflow.resources.leases import Lease, Leases
from sweepflow.state.provenance import Provenance
from sweepflow.store.checkpoints import newest_checkpoint, resume_note
from sweepflow.store.files import GLANCE, try_lock, write_record
from sweepflow.store.inputs import file_hashes
from sweepflow.store.logs import lines_of
from sweepflow.store.paths import expand, job_env, path_variables
from sweepflow.store.records import Attempt, Stop
from sweepflow.store.snapshots import code_of
from sweepflow.util.words import span

if TYPE_CHECKING:
    from sweepflow.guard.recovery import NodeHeartbeat

T = TypeVar("T")

_BASH = ("bash", "-e", "-o", "pipefail")
_RESERVED_BYTES = 131_072
_START_SECONDS = 10.0
_RECORD_SECONDS = 1.0
_LONGEST_COMMAND = 80
# A pruned trial gets no longer than this to save, since few are ever resumed.
_PRUNED_GRACE = 10.0


class Guard:
    """Runs one attempt of a job and records its verdict. Call `begin`, then `run`."""

    def __init__(self, assignment: Assignment, signals: Signals) -> None:
        """Read the inputs and the git state now, while the GPU still serves the job before."""
        self.token = os.urandom(8).hex()
        self._assignment, self._signals, self._job = assignment, signals, assignment.job
        self._folder = assignment.folder
        self._real = assignment.rehearsal is None
        self._env = job_env(assignment.job, assignment.inherited)
        self._variables = path_variables(assignment.job, self._env)
        self._inputs = inputs_of(assignment, self._env) if self._real else {}
        self._input_files = file_hashes(assignment.job, self._env, assignment.copy) if self._real else {}
        cwd = Path(expand(assignment.job.cwd, self._env)) if self._real else self._folder.path
        self._cwd = assignment.copy.place_of(cwd) if assignment.copy else cwd
        self._code = assignment.copy.code if assignment.copy else code_of(cwd) if self._real else None
        self._stop: Stop | None = None
        self._failure: Failure | None = None
        self._node_heartbeat: NodeHeartbeat | None = None
        self._tree: Tree | None = None
        self._resume = ""
        self._finder: PythonFinder | None = None
        self._probe: ReadyProbe | None = None
        self._services = ServiceWatch(assignment.store, assignment.late.services if assignment.late else {})
        self._is_judged = False
        self._record_seen = time.monotonic()

    def begin(self, lease: Lease, *locks: int) -> None:
        """Make the folder ready and record the attempt. Nothing has run if this raises.

        The job holds its lease and the `locks` too, so that they outlast a guard that is killed.
        """
        assignment, self._lease, self._held = self._assignment, lease, (*lease.descriptors, *locks)
        record = prepare_folder(assignment, self._folder)
        number = len(record.attempts) + 1
        self._folder.reserved_space.parent.mkdir(parents=True, exist_ok=True)
        self._folder.reserved_space.write_bytes(os.urandom(_RESERVED_BYTES))
        self._log = (SplitLog if assignment.ticket else Log)(
            self._folder.log(number), assignment.secrets.values()
        )
        host, port = environment.service_address(assignment) if self._job.service else ("", 0)
        self._attempt = Attempt(
            number=number,
            token=self.token,
            run_id=assignment.run_id,
            outcome="running",
            started=time.time(),
            fingerprint=assignment.job.fingerprint,
            generation=assignment.generation,
            max_tries=assignment.max_tries,
            inputs=self._inputs,
            used=assignment.used,
            variables=self._variables,
            gpus=tuple(gpu.index for gpu in lease.gpus),
            nodes=assignment.job.nodes if assignment.ticket else 0,
            resumed=number > 1,
            node=assignment.machine.node,
            patience=assignment.machine.patience,
            ticket=assignment.ticket,
            share=lease.share,
            late=assignment.late if assignment.late != LateValues() else None,
            host=host,
            port=port,
        )
        if assignment.machine.node:
            from sweepflow.guard.recovery import NodeHeartbeat

            self._node_heartbeat = NodeHeartbeat(self._folder, assignment.machine.patience)
            self._held += self._node_heartbeat.descriptors
        self._record = self._folder.save_attempt(record, self._attempt)

    def run(self, review: Callable[[Attempt], Attempt] | None = None) -> None:
        """Run the job and record the verdict, which `review` may amend first."""
        self._watches = Watches(self._assignment, self._lease, self.token)
        try:
            self._work()
        except Exception as error:  # noqa: BLE001
            # `_follow` has left no process behind, so the verdict can be written whatever this is.
            self._note_own_error(error)
        self._log.close()
        if self._failure and self._failure.cause == causes.FAULTY_GPU:
            with suppress(OSError):
                Leases(self._assignment.store.home, self._assignment.machine).suspect(self._lease.gpus)
        self._watches.memory.close()
        self._lease.give_back()
        ended = replace(self._attempt, ended=time.time(), exit_code=self._tree.status if self._tree else None)
        ended = replace(self._watches.measured(ended, self._failure), unwritten=self._unwritten())
        if not self._is_cut_off():
            conclude(
                self._assignment, self._record, ended, self._stop, self._failure, review, self._is_cut_off
            )
        # A cancel may have put an earlier folder in this one's place.
        if self._stop != "cancelled":
            self._log.catch_up()

    def _work(self) -> None:
        kills = causes.kernel_kills()
        self._tree = tree = self._start_job()
        self._follow(tree)
        assert tree.status is not None
        # A shutdown signals the job and us at once, and the job may be the quicker to end.
        self._heed_requests()
        if tree.status != 0 and not (self._stop or self._failure):
            found = causes.diagnose(tree.status, self._lines(), kernel_killed=causes.kernel_kills() > kills)
            self._failure = self._watches.review(found)
            self._note_lost(self._services.lost_soon(self._is_called_off))
        if self._job.service and not (self._stop or self._failure):
            detail = "its command must run until it is stopped"
            self._failure = Failure(causes.SERVICE_ENDED, detail, causes.last_of(self._lines()))
        if self._real:
            self._check_outputs()
        self._is_judged = True
        peak, mean = self._watches.meter.peak_bytes, self._watches.meter.mean_percent
        self._save_provenance(ended=time.time(), peak_gpu_memory_bytes=peak, mean_gpu_percent=mean)

    def _start_job(self) -> Tree:
        self._render()
        script, text = self._folder.script(self._attempt.number), self._job.command + "\n"
        self._before_start(partial(script.write_text, text, encoding="utf-8", errors="surrogateescape"))
        if not self._before_start(self._cwd.is_dir):
            raise SweepflowError(f"its `cwd`, {self._cwd}, is not a folder")
        command = [*_BASH, str(script)] if self._real else ["sleep", self._rehearsal_seconds()]
        if self._real:
            command = witnessed(command, self._folder.exit_status(self._attempt.number))
        return self._before_start(partial(self._start, command, self._cwd))

    def _rehearsal_seconds(self) -> str:
        return "infinity" if self._job.service else f"{self._assignment.rehearsal:.3f}"

    def _follow(self, tree: Tree) -> None:
        """Wait for the command, or stop it. No process of it is left when this returns or raises."""
        try:
            if tree is self._tree:
                # Only now, so that the job does not wait for it.
                self._finder = self._finder or (self._find_python() if self._real else None)
                self._save_provenance()
                if service := self._job.service:
                    service = service if self._real else replace(service, ready="true")
                    self._probe = ReadyProbe(service, self._cwd, {**self._env, **self._assignment.secrets})
            tree.wait(self._should_stop)
            self._end_probe()
            if tree is self._tree and tree.status is not None:
                self._note_left_running(tree.left_running())
        except Exception:
            if tree.status is None and not self._failure:
                self._stop = self._stop or "interrupted"
            raise
        finally:
            self._end_probe()
            tree.grace = min(tree.grace, _PRUNED_GRACE) if self._stop == "pruned" else tree.grace
            tree.end()

    def _find_python(self) -> PythonFinder:
        return PythonFinder(self._job.command, self._cwd, self._env)

    def _end_probe(self) -> None:
        if self._probe:
            self._probe.close()
        self._probe = None

    def _note_own_error(self, error: Exception) -> None:
        """Say what went wrong in the guard, and settle the verdict if that has left it open."""
        if self._tree and not isinstance(error, OSError | SweepflowError):
            self._log.say(f"the guard failed:\n{''.join(traceback.format_exception(error)).rstrip()}")
        else:
            self._log.say(f"the {'guard failed' if self._tree else 'job could not be started'}: {error}")
        if self._stop or self._failure or self._is_judged:
            return
        if self._tree is None:
            self._failure = causes.diagnose(1, [str(error)], kernel_killed=False)
            if self._failure.cause == causes.SCRIPT:
                self._failure = Failure(causes.NO_START, str(error))
        elif self._tree.status:
            self._failure = Failure(causes.SCRIPT, f"exit status {self._tree.status}")
        elif self._real and self._job.outputs:
            self._failure = Failure(causes.OUTPUTS, f"they could not be checked: {error}")

    def _note_left_running(self, commands: list[str]) -> None:
        # A signal from outside, as from Slurm, ends the script before the commands that it waits for.
        self._heed_requests()
        if self._stop:
            return
        shown = tuple(shorten(self._log.masked(command), _LONGEST_COMMAND) for command in commands)
        self._attempt = replace(self._attempt, left_running=shown)
        for command in shown:
            self._log.say(
                f"the script has ended, so `{command}`, which it left running in the background, is stopped; "
                "if that is the job's work, drop the `&` or end the script with `wait`"
            )

    def _before_start(self, action: Callable[[], T]) -> T:
        """Retry after storage errors, but not for long: the job's GPUs stand idle meanwhile."""
        deadline = time.monotonic() + _START_SECONDS
        return retried(action, lambda: time.monotonic() > deadline or self._is_called_off())

    def _is_called_off(self) -> bool:
        self._heed_requests()
        return bool(self._stop) or self._is_cut_off()

    def _is_cut_off(self) -> bool:
        return bool(self._node_heartbeat and self._node_heartbeat.expired)

    def _render(self) -> None:
        """Settle the command and the environment, with what is known only now."""
        assignment, attempt, resume = self._assignment, self._attempt, ""
        if self._real and attempt.resumed:
            self._resume = resume = self._before_start(self._find_checkpoint)
        ours = self._before_start(partial(own_variables, assignment, attempt, self._lease, resume))
        inherited = {"PYTHONUNBUFFERED": "1", **assignment.inherited, **ours}
        if self._real:
            inherited = {**environment.launcher_grace(self._job), **inherited}
            inherited |= frameworks.thread_variables(self._job)
            inherited |= frameworks.share_variables(self._lease, job_env(self._job, inherited))
            inherited |= environment.rendezvous(self._job, inherited)
            inherited |= environment.tracking(self._job, self._record.attempts[0].token)
        if self._real and self._job.late:
            from sweepflow.spec import at_start

            oom_count = causes.oom_count(self._record.attempts)
            self._job = at_start(
                self._job,
                env=inherited,
                attempt=attempt.number,
                oom_count=oom_count,
                resume=resume,
                late=assignment.late,
                port=attempt.port,
            )
        self._env = {**job_env(self._job, inherited), **ours, "PWD": str(self._cwd)}
        self._job = environment.on_its_lease(self._job, self._env, self._log.say)
        was_refused = any(each.cause == causes.OLD_TORCH for each in self._record.attempts)
        if self._real and self._lease.share and not was_refused:
            self._finder = self._find_python()
            version = self._finder.python.packages.get("torch", "") if self._finder.python else ""
            self._env |= frameworks.torch_variables(self._lease, self._env, version)

    def _find_checkpoint(self) -> str:
        """Return the checkpoint to resume from, or "", and say so in the log."""
        folder, written = self._folder.path, self._job.checkpoint
        ours = own_variables(self._assignment, self._attempt, self._lease, "")
        pattern = written and expand(written, job_env(self._job, {**self._assignment.inherited, **ours}))
        found = newest_checkpoint(folder, pattern)
        if note := resume_note(folder, found, pattern):
            self._log.say(note)
        return str(found or "")

    def _start(self, command: list[str], cwd: Path) -> Tree:
        return Tree(
            command,
            cwd=cwd,
            env={**self._env, **self._assignment.secrets},
            keep_open=self._held,
            signals=self._signals,
            sinks=self._log.sinks,
            stop_signal=stop_signal_of(self._job),
            grace=self._job.grace,
            # A cluster shares out its CPUs itself.
            nice=0 if self._assignment.ticket else niceness(self._env),
            group=self._watches.memory.group,
        )

    def _keep_record(self) -> None:
        """Put the record back if the folder was deleted, or the job could not be seen or cancelled."""
        if time.monotonic() - self._record_seen < _RECORD_SECONDS:
            return
        self._record_seen = time.monotonic()
        with suppress(OSError):
            if self._folder.record_file.exists() or self._is_cut_off():
                return
            if not self._folder.lock.exists():
                try_lock(self._folder.lock, GLANCE)
            self._folder.save(self._record)
            self._log.reopen()
            self._log.say("the job's folder was deleted while it ran, with all that it had written")

    def _should_stop(self) -> bool:
        self._keep_record()
        if self._finder and self._finder.look():
            self._save_provenance()
        self._heed_requests()
        self._note_lost(self._services.lost())
        failure = self._watches.check(self._log.written) if self._real else None
        if failure := failure or self._await_ready():
            self._failure = replace(failure, lines=causes.last_of(self._lines()))
        if why := self._stop or (self._failure and self._failure.cause):
            grace = self._job.grace if self._signals.grace is None else self._signals.grace
            grace = min(grace, _PRUNED_GRACE) if why == "pruned" else grace
            detail = self._attempt.detail or (self._failure.detail if self._failure else "")
            why += f": {detail}" if detail else ""
            self._log.say(f"stopping the job ({why}); it has {span(grace)} to save its work")
        return bool(why)

    def _await_ready(self) -> Failure | None:
        """Put on record that the service is ready, once it is. Return the failure if that takes too long."""
        if self._probe is None or not self._probe.is_ready():
            return self._probe.failure() if self._probe else None
        ready = replace(self._attempt, ready=time.time())
        # After a storage error, the next probe leads here again.
        with suppress(OSError):
            self._record = self._folder.save_attempt(self._record, ready)
            self._attempt = ready
            self._end_probe()
            self._log.say(f"the service is ready, at {ready.host}:{ready.port}")
        return None

    def _note_lost(self, service: str | None) -> None:
        if service:
            self._note_stop("service lost", f"{service} has ended")

    def _heed_requests(self) -> None:
        # A request that cannot be read is no request. It is read again at the next tick.
        with suppress(OSError):
            if asked := self._folder.stop_asked(self._attempt):
                self._note_stop(asked, self._folder.stop_detail(self._attempt))
        if self._signals.terminated:
            self._note_stop("interrupted")

    def _note_stop(self, why: Stop, detail: str = "") -> None:
        is_needless = self._tree and self._tree.status == 0 and why in NEEDLESS_ONCE_DONE
        if not self._stop and not is_needless:
            self._stop = why
            self._attempt = replace(self._attempt, detail=detail)

    def _check_outputs(self) -> None:
        for output in self._job.outputs:
            if self._stop or self._failure:
                return
            look = partial(confirmed_lack, output, expand(output.value, self._env), self._folder.path)
            problem = retried(look, self._is_called_off)
            if output.kind == "command":
                start = partial(self._start, [*_BASH, "-c", output.value], self._folder.path)
                self._follow(check := retried(start, self._is_called_off))
                if check.status:
                    problem = f"the check `{output.value}` gave exit status {check.status}"
            if problem:
                self._failure = self._failure or Failure(
                    causes.OUTPUTS, problem, causes.last_of(self._lines())
                )

    def _unwritten(self) -> tuple[str, ...]:
        """Return the optional outputs that no attempt in this folder wrote.

        File times are compared with a file's, since a file server's clock need not be ours.
        """
        optional = [output for output in self._job.outputs if output.optional and self._real]
        paths = [os.path.normpath(self._folder.path / expand(each.value, self._env)) for each in optional]
        if not paths:
            return ()
        since = self._changed(self._folder.script(self._record.attempts[0].number))
        return tuple(path for path in paths if self._changed(Path(path)) < max(since, 1))

    def _changed(self, path: Path) -> int:
        try:
            return retried(path.stat, self._is_cut_off).st_ctime_ns
        except OSError:
            return 0

    def _lines(self) -> list[str]:
        return [line for line in lines_of(bytes(self._log.tail)) if line.strip()]

    def _provenance(self) -> Provenance:
        attempt, diff = self._attempt, self._folder.diff(self._attempt.number)
        if self._code and self._code.diff and not diff.exists():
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
            axes={**self._job.axes, **(attempt.late.axes if attempt.late else {})},
            env={name: self._env[name] for name in self._job.env},
            secrets=self._job.secrets,
            git_commit=self._code.commit if self._code else None,
            git_diff=diff.name if diff.exists() else None,
            gpus=self._lease.gpus,
            definition=self._assignment.job,
            input_files=self._input_files,
            resume=self._resume,
            python=self._finder.python if self._finder else None,
        )

    def _save_provenance(self, **measured: Any) -> None:
        with suppress(OSError):
            provenance = replace(self._provenance(), **measured)
            write_record(self._folder.provenance(provenance.attempt), provenance, durable=False)
