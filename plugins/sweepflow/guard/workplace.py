"""Choosing the folder that an attempt starts in: the same one, an older one, or an empty one."""

from sweepflow.campaign.freshness import fitting_aside, why_changed
from sweepflow.guard.assignment import Assignment
from sweepflow.store.folder import JobFolder
from sweepflow.store.records import Record


def prepare_folder(assignment: Assignment, folder: JobFolder) -> Record:
    """The record that the attempt is added to. Whatever the folder held is kept, here or aside."""
    record, job = folder.record(), assignment.job

    def results(before: str) -> str:
        return assignment.used.get(before, "")

    if record.last is None:
        return record
    if not record.result and not why_changed(job, record.last, results, assignment.inherited):
        return record
    aside = None if assignment.redo else fitting_aside(job, folder, results, assignment.inherited)
    if aside and (kept := aside.record()) and not kept.result:
        folder.bring_back(aside)
        return kept
    return folder.start_afresh()
