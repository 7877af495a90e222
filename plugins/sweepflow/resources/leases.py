"""Leases on GPUs: an exclusive `flock` on each whole one, all or none. A share is a shared one, and a claim.

A lease file also names its holder until it is given back. A name left behind means that a guard was
killed, and the GPU stays out of use for as long as any process of that attempt lives.
"""

import fcntl
import json
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from sweepflow.plan import Resources
from sweepflow.resources import driver, leasefiles
from sweepflow.resources.claims import Claim, HeldClaim, read_claims
from sweepflow.resources.inventory import Machine
from sweepflow.resources.nodes import NodeRegistry
from sweepflow.resources.nvml import Gpu, cuda_names, fault_of, occupant, usage_in
from sweepflow.resources.readings import DriverReading
from sweepflow.store.files import GLANCE
from sweepflow.store.home import Home
from sweepflow.util.words import count as counted
from sweepflow.util.words import some

if TYPE_CHECKING:
    import psutil

TOKEN_VARIABLE = "SWEEPFLOW_ATTEMPT_TOKEN"
# Comes before the holder, in the reason why a GPU is unavailable.
LEASED_TO = "leased to "
SUSPECT_SECONDS = 600
# Those who only look, as the dispatcher does all the time, search for removed lease files this often.
_SEARCH_SECONDS = 2
_RETRY_SECONDS = 0.002
# The part of a card that may be in use beyond the claims on it, before that counts as claimed too.
_SLACK = 0.05
_FULL = 1 + 1e-6


@dataclass
class Lease:
    gpus: tuple[Gpu, ...]
    # The job inherits them, so that the lease outlasts a guard that is killed.
    descriptors: tuple[int, ...]
    # Of real GPUs: their entries in CUDA_VISIBLE_DEVICES.
    cuda_names: tuple[str, ...] = ()
    restorer: leasefiles.Restorer | None = None
    # Its part of its one GPU, or 0 where it has its GPUs to itself.
    share: float = 0.0
    claim: HeldClaim | None = field(default=None, repr=False)

    def give_back(self) -> None:
        """Release every descriptor. It never raises, and a second call does nothing."""
        if self.restorer:
            self.restorer.stop()
        descriptors = self.descriptors
        self.descriptors = ()
        # The files go last, so that whoever gets one finds the rest free.
        for descriptor in reversed(descriptors):
            if self.claim and descriptor == self.claim.descriptor:
                self.claim.release()
                self.claim = None
            else:
                leasefiles.release(descriptor)


class _Unavailable(Exception):
    """A GPU cannot be leased. The message follows "GPU 2 is"."""


@dataclass(frozen=True)
class _Evidence:
    """What is slow to find out. Each is fetched once, and only if a GPU's lock is free."""

    reading: Callable[[], DriverReading]
    removed: Callable[[], Mapping[str, bytes]]
    names: Callable[[], bytes]


@dataclass(frozen=True)
class Leases:
    home: Home
    machine: Machine

    @property
    def is_machine_wide(self) -> bool:
        """Whether all homes lease these GPUs in one folder."""
        return self.machine.kind == "real" or bool(os.environ.get(leasefiles.FOLDER_VARIABLE))

    @cached_property
    def folder(self) -> Path:
        return leasefiles.shared_folder() if self.is_machine_wide else self.home.leases

    def take(
        self, candidates: Sequence[int], count: int, holder: str, token: str, share: float = 0.0
    ) -> Lease | str:
        """Lease the first `count` of the candidates that are free, or return why there are not so many.

        With a `share` between 0 and 1, lease that part of the first that has room for it.
        """
        return self._take(dict.fromkeys(candidates, share), count, holder, token)

    def take_for(
        self, resources: Resources, candidates: Sequence[int], holder: str, token: str
    ) -> Lease | str:
        """Lease what a job asks for, on cards that are large enough. A share goes where it fits best."""
        sizes = {gpu.index: gpu.memory for gpu in self.machine.gpus}
        shares = {index: resources.share_on(sizes[index]) for index in candidates if index in sizes}
        order = [index for index, share in shares.items() if share <= 1]
        if resources.is_shared:
            loads = {index: _total(claims) for index, claims in self.claims().items()}
            order.sort(key=lambda index: -loads[index] - shares[index] if index in loads else 0)
        return self._take({index: shares[index] for index in order}, resources.gpus, holder, token)

    def unavailable(self, indices: Iterable[int]) -> dict[int, str]:
        """Return those of these GPUs of which not even a share could be leased, each with the reason."""
        wanted, reasons = set(indices), {}
        if self.machine.kind == "workers":
            return {
                index: why for index, why in NodeRegistry(self.home).unavailable().items() if index in wanted
            }
        gpus = [gpu for gpu in self.machine.gpus if gpu.index in wanted]
        evidence = _Evidence(
            cache(lambda: driver.read([gpu.uuid for gpu in gpus])),
            lambda: _removed_lately(self.folder, time.monotonic() // _SEARCH_SECONDS),
            cache(leasefiles.bound_names),
        )
        for gpu in gpus:
            try:
                # Shared, so that two who only look do not take each other for a job.
                for descriptor in self._lock(gpu, fcntl.LOCK_SH, evidence):
                    leasefiles.close(descriptor)
            except _Unavailable as refusal:
                reasons[gpu.index] = str(refusal)
        return reasons

    def claims(self) -> dict[int, list[Claim]]:
        """Return the shares that jobs hold, for each GPU of this node that has any."""
        gpus = () if self.machine.kind == "workers" else self.machine.gpus
        return {gpu.index: found for gpu in gpus if (found := self.claims_on(gpu))}

    def claims_on(self, gpu: Gpu) -> list[Claim]:
        try:
            return list(read_claims(self._claims_file(gpu), processes_of).values())
        except OSError:
            # Nobody gets a share through such a file, and the lease file still keeps whole jobs out.
            return []

    def shared_by_others(self, ours: Collection[str]) -> dict[int, float]:
        """Return the part of each GPU that is claimed, other than by the attempts with these tokens.

        Memory that is in use beyond all claims counts too.
        """
        if self.machine.kind == "workers":
            return NodeRegistry(self.home).shared_by_others()
        claims = self.claims()
        gpus = [gpu for gpu in self.machine.gpus if gpu.index in claims]
        reading = cache(lambda: driver.read([gpu.uuid for gpu in gpus]))
        parts = {}
        for gpu in gpus:
            own = _total(claim for claim in claims[gpu.index] if claim.token in ours)
            parts[gpu.index] = round(max(_total(claims[gpu.index]), self._in_use(gpu, reading)) - own, 6)
        return {index: part for index, part in parts.items() if part > 0}

    def make_folder(self) -> None:
        if self.is_machine_wide:
            leasefiles.make_shared_folder(self.folder)
        else:
            self.folder.mkdir(parents=True, exist_ok=True)

    def check_files(self) -> None:
        """Raise OSError if the lease file of a working GPU cannot be opened."""
        for gpu in self.machine.gpus:
            if not gpu.fault:
                os.close(self._open(self._file(gpu)))

    def suspect(self, gpus: Iterable[Gpu]) -> None:
        """Rest them, so that the retry goes elsewhere and the queue does not drain into one bad GPU."""
        for file in (file for gpu in gpus for file in self._suspicions(gpu)):
            with suppress(OSError), os.fdopen(self._open(file), "rb") as mark:
                # Anybody who may write a file may set its time to the present.
                os.utime(mark.fileno())

    def _take(self, shares: Mapping[int, float], count: int, holder: str, token: str) -> Lease | str:
        """Lease the first `count` of these GPUs that have room for their share. 0 and 1 are all of it."""
        if count and self.machine.trouble:
            return self.machine.trouble
        by_index = {gpu.index: gpu for gpu in self.machine.gpus}
        gpus = [by_index[index] for index in shares if index in by_index]
        evidence = _Evidence(
            cache(lambda: driver.read_here([gpu.uuid for gpu in gpus])),
            cache(lambda: leasefiles.removed_leases(self.folder)),
            cache(leasefiles.bound_names),
        )
        lease, refusals = Lease((), ()), []
        for gpu in gpus:
            if len(lease.gpus) == count:
                break
            try:
                if count == 1 and 0 < shares[gpu.index] < 1:
                    lease = self._take_share(gpu, Claim(shares[gpu.index], holder, token), evidence)
                else:
                    lease.descriptors += self._lock(gpu, fcntl.LOCK_EX, evidence)
                    lease.gpus += (gpu,)
            except _Unavailable as refusal:
                refusals.append(f"GPU {gpu.index} is {refusal}")
        if len(lease.gpus) < count:
            lease.give_back()
            return "; ".join([f"needs {counted(count, 'GPU')}, {len(lease.gpus)} free", *refusals[:3]])
        try:
            self._complete(lease, {"holder": holder, "token": token})
        except OSError as error:
            lease.give_back()
            return f"the lease could not be completed: {error.strerror}"
        lease.gpus = tuple(sorted(lease.gpus, key=lambda gpu: gpu.index))
        if lease.gpus and self.machine.kind == "real":
            lease.cuda_names = cuda_names(evidence.reading(), lease.gpus)
        return lease

    def _take_share(self, gpu: Gpu, claim: Claim, evidence: _Evidence) -> Lease:
        """Claim first and count afterwards, so that of two who come at once the later sees the other."""
        lease = Lease((gpu,), self._lock(gpu, fcntl.LOCK_SH, evidence), share=claim.share)
        file = self._claims_file(gpu)
        try:
            before = read_claims(file, processes_of)
            is_room = max(_total(before.values()), self._in_use(gpu, evidence.reading)) + claim.share <= _FULL
            if is_room:
                lease.claim = HeldClaim(file, claim, before)
                lease.descriptors += (lease.claim.descriptor,)
                if _total(read_claims(file, processes_of).values()) <= _FULL:
                    return lease
        except OSError:
            # Where claims cannot be made, the job still runs, with the GPU to itself.
            lease.give_back()
            return Lease((gpu,), self._lock(gpu, fcntl.LOCK_EX, evidence))
        lease.give_back()
        raise _Unavailable(f"too full for a share of {claim.share:.2g}")

    def _in_use(self, gpu: Gpu, reading: Callable[[], DriverReading]) -> float:
        """Return the part of a card that no new share may count on, whatever the claims say."""
        use = usage_in(reading(), gpu) if self.machine.kind == "real" and gpu.memory else None
        return use.memory_bytes / gpu.memory - _SLACK if use else 0.0

    def _complete(self, lease: Lease, names: Mapping[str, str]) -> None:
        """Name the holder in the lease's files, and make the lease outlast their removal."""
        files = [file for gpu in lease.gpus for file in self._files(gpu)]
        locks = lease.descriptors[: len(files)]
        note = json.dumps({**names, "share": lease.share} if lease.share else names).encode()
        for descriptor in locks:
            leasefiles.write_note(descriptor, note)
        if not lease.gpus or not (self.is_machine_wide or lease.claim):
            return
        for gpu in lease.gpus:
            lease.descriptors += (leasefiles.bind_name(self._file(gpu), is_share=bool(lease.share)),)
        if (folder := leasefiles.lock_folder(self.folder)) is not None:
            lease.descriptors += (folder,)
        in_folder = {
            file: lock for file, lock in zip(files, locks, strict=True) if file.parent == self.folder
        }
        renew = lease.claim.renew if lease.claim else None
        lease.restorer = leasefiles.Restorer(list(in_folder), list(in_folder.values()), note, renew)

    def _lock(self, gpu: Gpu, kind: int, evidence: _Evidence) -> tuple[int, ...]:
        """Return the descriptors that hold the GPU's locks, or raise _Unavailable."""
        if gpu.fault:
            raise _Unavailable(gpu.fault)
        with self._closing_on_error(gpu) as descriptors:
            for file in self._files(gpu):
                descriptors.append(self._open(file))
                self._lock_file(gpu, file, descriptors[-1], kind)
                _check_no_leftovers(descriptors[-1])
            self._check_not_resting(gpu)
            claims = self.claims_on(gpu)
            if claims and kind == fcntl.LOCK_EX:
                raise _shared(claims)
            if self.is_machine_wide:
                self._check_no_removed_lease(gpu, len(claims), evidence)
            if self.machine.kind == "real":
                _check_card(gpu, evidence.reading(), is_shared=bool(claims))
        return tuple(descriptors)

    @contextmanager
    def _closing_on_error(self, gpu: Gpu) -> Iterator[list[int]]:
        descriptors: list[int] = []
        try:
            yield descriptors
        except BaseException as error:
            for descriptor in descriptors:
                leasefiles.close(descriptor)
            if isinstance(error, OSError):
                file = error.filename or self._file(gpu)
                raise _Unavailable(f"not to be leased ({file}: {error.strerror})") from error
            raise

    def _lock_file(self, gpu: Gpu, file: Path, descriptor: int, kind: int) -> None:
        """Lock a lease file, or raise _Unavailable. A shared lock with no claim is a look, and soon over."""
        deadline = time.monotonic() + GLANCE
        while True:
            with suppress(BlockingIOError):
                return fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
            if claims := self.claims_on(gpu):
                raise _shared(claims)
            if leasefiles.is_locked(descriptor) or time.monotonic() > deadline:
                break
            time.sleep(_RETRY_SECONDS)
        if self.is_machine_wide and file == self._file(gpu):
            leasefiles.watch_leased(file, descriptor)
        raise _leased(leasefiles.read_note(descriptor))

    def _check_not_resting(self, gpu: Gpu) -> None:
        for file in self._suspicions(gpu):
            with suppress(FileNotFoundError):
                if abs(time.time() - file.stat().st_mtime) < SUSPECT_SECONDS:
                    raise _Unavailable("resting after a fault")

    def _check_no_removed_lease(self, gpu: Gpu, claims: int, evidence: _Evidence) -> None:
        file = self._file(gpu)
        for note in (leasefiles.watched_note(file), evidence.removed().get(file.name)):
            if note is not None:
                raise _leased(note)
        # Counted again before it is believed: a share may have begun or ended between the two looks.
        if leasefiles.is_name_bound(file) or (
            leasefiles.shares_bound(file, evidence.names()) > claims
            and leasefiles.shares_bound(file, leasefiles.bound_names()) > len(self.claims_on(gpu))
        ):
            raise _leased(b"")

    def _suspicions(self, gpu: Gpu) -> set[Path]:
        """Return the files that mark a GPU as resting: one for all homes, and one safe from cleaners."""
        return {folder / f"{gpu.uuid}.suspect" for folder in (self.folder, self.home.leases)}

    def _files(self, gpu: Gpu) -> list[Path]:
        """Return the files to lock. Release 0.1.0 leases a virtual GPU in its home alone."""
        file, in_home = self._file(gpu), self.home.leases / f"{gpu.uuid}.lease"
        is_one = self.machine.kind == "real" or not self.is_machine_wide or file == in_home.resolve()
        return [file] if is_one else [file, in_home]

    def _file(self, gpu: Gpu) -> Path:
        return self.folder / f"{gpu.uuid}.lease"

    def _claims_file(self, gpu: Gpu) -> Path:
        return self.folder / f"{gpu.uuid}.shares"

    def _open(self, file: Path) -> int:
        if file.parent == self.home.leases:
            # Made here, since the home's folder is not for everybody.
            self.home.leases.mkdir(parents=True, exist_ok=True)
        return leasefiles.open_shared(file)


def processes_of(token: str) -> "list[psutil.Process]":
    """Return the live processes of an attempt."""
    from sweepflow.processes import carrying

    return carrying(TOKEN_VARIABLE, token)


def _total(claims: Iterable[Claim]) -> float:
    return sum(claim.share for claim in claims)


def _check_no_leftovers(descriptor: int) -> None:
    """Raise _Unavailable if processes outlive the whole lease named here. A share's show in its claim."""
    note = leasefiles.parse_note(leasefiles.read_note(descriptor))
    if note and "share" not in note:
        if processes_of(note.get("token", "")):
            raise _Unavailable(f"held by what is left of {note.get('holder')}")
        with suppress(OSError):
            os.ftruncate(descriptor, 0)


def _check_card(gpu: Gpu, reading: DriverReading, *, is_shared: bool) -> None:
    if fault := fault_of(reading, gpu.uuid):
        raise _Unavailable(fault)
    card = reading.card(gpu.uuid)
    if not is_shared and card and card.activity and (user := occupant(card.activity)):
        raise _Unavailable(f"in use by {user}")


@lru_cache(maxsize=1)
def _removed_lately(folder: Path, _period: float) -> Mapping[str, bytes]:
    return leasefiles.removed_leases(folder)


def _leased(note: bytes) -> _Unavailable:
    return _Unavailable(LEASED_TO + leasefiles.parse_note(note).get("holder", leasefiles.UNKNOWN_HOLDER))


def _shared(claims: Sequence[Claim]) -> _Unavailable:
    return _Unavailable(f"shared by {some([claim.holder for claim in claims])}")
