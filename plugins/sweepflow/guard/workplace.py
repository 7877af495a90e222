"""Choosing the folder that an attempt starts in: the same one, an older one, or an empty one."""

from sweepflow.campaign.freshness import fitting_aside, why_changed
from sweepflow.guard.order import Order
from sweepflow.store.folder import JobFolder
from sweepflow.store.records import Record


def prepare_folder(order: Order, folder: JobFolder) -> Record:
    """The record that the attempt is added to. Whatever the folder held is kept, here or aside."""
    record, job = folder.record(), order.job

    def results(before: str) -> str:
        return order.used.get(before, "")

    if record.last is None:
        return record
    if not record.result and not why_changed(job, record.last, results, order.inherited):
        return record
    aside = None if order.redo else fitting_aside(job, folder, results, order.inherited)
    if aside and (kept := aside.record()) and not kept.result:
        folder.bring_back(aside)
        return kept
    return folder.start_afresh()
