"""Results that are not stale themselves, but were made from ones that are."""

from functools import cache

from sweepflow.campaign.board import Board
from sweepflow.campaign.freshness import why_changed
from sweepflow.campaign.graph import upstream
from sweepflow.plan import Job


def stale_sources(board: Board) -> dict[str, Job]:
    """Each such job -> one that it comes from. One that only lacks an output was still made rightly."""
    facts, by_id = board.facts, board.campaign.by_id

    @cache
    def has_changed(job: str) -> bool:
        record = facts.record(job)
        aside = None if record.result else facts.experiment.folder(job).result_being_redone()
        last = ((aside and aside.record()) or record).last
        return bool(last and last.succeeded and why_changed(by_id[job], last, facts.result, facts.env))

    sources: dict[str, Job] = {}
    for job in board.campaign.in_order:
        last = facts.record(job.id).last
        for before in (each for each in upstream(job) if last and last.used.get(each) and each in by_id):
            if before in sources or has_changed(before):
                sources[job.id] = sources.get(before, by_id[before])
                break
    return sources
