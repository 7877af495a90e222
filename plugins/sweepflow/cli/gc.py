"""`gc`: list or delete the folders that hold no result, or the checkpoints of done jobs."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sweepflow.cli.options import AnyExp, Variant
from sweepflow.cli.output import print_table, say
from sweepflow.errors import UsageError
from sweepflow.store.home import Home
from sweepflow.util.words import count, size, some

if TYPE_CHECKING:
    from sweepflow.state.freeing import Keep


class KeepChoice(StrEnum):
    best = "best"
    last = "last"
    none = "none"


def gc(
    exp: AnyExp = None,
    variant: Variant = None,
    checkpoints: Annotated[
        bool, Option("--checkpoints", help="The checkpoints of done and pruned jobs. Results still count.")
    ] = False,
    keep: Annotated[KeepChoice | None, Option(help="With --checkpoints: what each job keeps.")] = None,
    delete: Annotated[bool, Option("--delete", "--yes", help="Delete what is listed.")] = False,
) -> None:
    """List archived folders, or checkpoints, with their sizes."""
    if not checkpoints and keep is None:
        return _leftovers(exp, variant, delete)
    if not (checkpoints and keep and exp):
        raise UsageError(
            "an experiment, --checkpoints and --keep go together",
            f"sweepflow gc {exp or 'EXP'} --checkpoints --keep {keep or 'best|last|none'}",
        )
    return _checkpoints(exp, variant, keep.value, delete)


def _leftovers(exp: str | None, variant: str | None, delete: bool) -> None:
    from sweepflow.cli.target import Target
    from sweepflow.store.experiment import Experiment, experiments_in
    from sweepflow.store.leftovers import delete_leftover, leftovers

    home = Home.current()
    experiments = [Experiment(home, Target.named(exp, variant).ref.name)] if exp else experiments_in(home)
    found = {each: experiment for experiment in experiments for each in leftovers(experiment)}
    if not found:
        return say("Nothing is archived.")
    print_table(
        ("size", "what", "folder"), ((size(each.bytes), each.what, each.path) for each in found), right=(0,)
    )
    total = f"{count(len(found), 'folder')}, {size(sum(each.bytes for each in found))}"
    for each, experiment in found.items() if delete else ():
        delete_leftover(experiment, each)
    return say(f"Deleted {total}." if delete else f"{total}. --delete deletes them.")


def _checkpoints(exp: str, variant: str | None, keep: "Keep", delete: bool) -> None:
    from sweepflow.cli.target import Target
    from sweepflow.state.freeing import free_checkpoints

    found = free_checkpoints(Target.named(exp, variant, real=True).run_state(), keep, delete=delete)
    if not found:
        return say("No done or pruned job has a checkpoint.")
    rows = (
        (size(each.bytes), each.job, some(each.deleted, 6), some(each.kept), each.reason) for each in found
    )
    print_table(("frees", "job", "deleted" if delete else "to delete", "kept", "why"), rows, right=(0,))
    number = sum(len(each.deleted) for each in found)
    total = f"{count(number, 'checkpoint')}, {size(sum(each.bytes for each in found))}"
    if not number:
        return say("There is nothing to delete.")
    return say(f"Deleted {total}. The results still count." if delete else f"{total}. --delete deletes them.")
