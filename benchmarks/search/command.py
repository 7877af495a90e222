"""The default stopping rule beside Optuna's pruners and Ray Tune's ASHA, and TPE beside random draws."""

import argparse
import json
import subprocess
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from random import Random
from statistics import fmean, median

from benchmarks.errors import BenchmarkError
from benchmarks.options import count
from benchmarks.paths import BENCHMARKS, ROOT, SAMPLES
from benchmarks.peers import Peer
from benchmarks.report import Outcome, row, say, table
from benchmarks.search import ours, peers, sampling
from benchmarks.search.peers import GPUS, Result
from benchmarks.search.tables import TABLES, Curve, Table, tasks_of

RAY = Peer("ray", ("ray[tune]",), BENCHMARKS / "requirements.txt")
_PRUNERS = ("MedianPruner", "SuccessiveHalvingPruner", "HyperbandPruner")
_BUDGETS = (20, 60)
_RANDOM_SEARCHES = 200

Sweeps = Sequence[Sequence[Curve]]


@dataclass(frozen=True)
class Stopping:
    """Medians of the savings, the part of the sweeps that came near the best, and the mean regret."""

    table: str
    rule: str
    sweeps: int
    fewer_gpu_hours: float
    sooner: float
    near_the_best: float
    regret: float


@dataclass(frozen=True)
class Sampling:
    """Median regrets, and how often a search by TPE beats a random one. A tie counts half."""

    problem: str
    trials: int
    tpe: float
    random: float
    tpe_wins: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--curves",
        type=Path,
        default=SAMPLES / "curves",
        metavar="DIR",
        help="the folder with the four tables, which docs/benchmarks.md describes",
    )
    parser.add_argument("--only", choices=("target", "peers", "tpe"), help="run one part")
    parser.add_argument("--orders", type=count, default=30, help="for each task, alone (default: 30)")
    parser.add_argument("--sweeps", type=count, default=26, help="for each table, with peers (default: 26)")
    parser.add_argument("--settings", type=count, default=200, help="in a sweep, at most (default: 200)")
    parser.add_argument("--seeds", type=count, default=10, help="searches by TPE (default: 10)")


def run(options: argparse.Namespace) -> Outcome:
    if not options.curves.is_dir():
        say("The search benchmark is left out: give it the learning curves with `search --curves DIR`.")
        return Outcome([])
    tasks = {each: tasks_of(each, options.curves) for each in TABLES}
    rows: list[object] = []
    # Optuna warns of every NaN in the tables.
    warnings.filterwarnings("ignore", module="optuna")
    if options.only in (None, "target"):
        rows += _alone(tasks, options.orders)
    if options.only in (None, "peers"):
        rows += _beside_peers(tasks, options.sweeps, options.settings)
    if options.only in (None, "tpe"):
        rows += _sampling(tasks, options.seeds)
    return Outcome(rows)


def _header() -> None:
    table("table", "rule", "sweeps", "fewer GPU-hours", "sooner", "near the best", "mean regret")


def _measure(of: Table, name: str, rule: str, sweeps: Sweeps, results: Sequence[Result]) -> Stopping:
    pairs = list(zip(peers.under(lambda: None, _plain(sweeps)), results, strict=True))
    regrets = [result.loss - full.loss for full, result in pairs]
    found = Stopping(
        name,
        rule,
        len(sweeps),
        median(full.gpu_seconds / result.gpu_seconds for full, result in pairs),
        median(full.makespan / result.makespan for full, result in pairs),
        fmean(each <= of.near for each in regrets),
        fmean(regrets),
    )
    savings = (f"{each:.1f} ×" for each in (found.fewer_gpu_hours, found.sooner))
    row(name, rule, str(len(sweeps)), *savings, f"{found.near_the_best:.1%}", f"{found.regret:.2g}")
    return found


def _plain(sweeps: Sweeps) -> list[peers.Sweep]:
    return [[(each.losses, each.seconds) for each in sweep] for sweep in sweeps]


def _alone(tasks: dict[Table, dict[str, list[Curve]]], orders: int) -> Iterator[Stopping]:
    say(f"## The default rule on {GPUS} GPUs, with {orders} orders for each task")
    _header()
    rng, first = Random(0), TABLES[0]
    whole = [rng.sample(curves, len(curves)) for curves in tasks[first].values() for _ in range(orders)]
    yield _measure(first, first.label, "sweepflow", whole, list(map(ours.play, whole)))
    for of, found in tasks.items():
        # Each has another winner, and one that stands out less.
        ranked = [sorted(curves, key=lambda each: each.best) for curves in found.values()]
        rests = [curves[n:] for curves in ranked for n in range(1, 9)]
        harder = [rng.sample(curves, len(curves)) for curves in rests]
        name = f"{of.label}, less its best 1 to 8"
        yield _measure(of, name, "sweepflow", harder, list(map(ours.play, harder)))


def _beside_peers(tasks: dict[Table, dict[str, list[Curve]]], number: int, most: int) -> Iterator[Stopping]:
    say(f"## Beside Optuna {version('optuna')} and Ray Tune {RAY.version('ray')}, all at their defaults")
    say("Near the best is within " + "; ".join(f"{e.near:g} for {e.label}" for e in TABLES) + ".")
    _header()
    rules: dict[str, Callable[[Sweeps], Sequence[Result]]] = {
        "sweepflow": lambda sweeps: list(map(ours.play, sweeps)),
        **{f"Optuna {name}": partial(_by_optuna, name) for name in _PRUNERS},
        "Ray Tune ASHA": _by_ray,
    }
    cases = []
    for each, found in tasks.items():
        rng, in_turn = Random(0), (list(found.values()) * number)[:number]
        cases.append((each, each.label, [rng.sample(curves, min(len(curves), most)) for curves in in_turn]))
    rising = [sorted(curves, key=lambda each: -each.best) for curves in tasks[TABLES[0]].values()]
    for each, name, sweeps in (*cases, (TABLES[0], "quicktune, worst to best", rising[:number])):
        for rule, play in rules.items():
            yield _measure(each, name, rule, sweeps, play(sweeps))


def _by_optuna(pruner: str, sweeps: Sweeps) -> list[Result]:
    return peers.under(partial(peers.OptunaStopper, pruner), _plain(sweeps))


def _by_ray(sweeps: Sweeps) -> list[Result]:
    command = [str(RAY.program("python")), "-m", peers.__name__]
    given = json.dumps(_plain(sweeps))
    done = subprocess.run(command, cwd=ROOT, input=given, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BenchmarkError(f"Ray Tune failed: {done.stderr[-2000:]}")
    return [Result(*each) for each in json.loads(done.stdout)]


def _sampling(tasks: dict[Table, dict[str, list[Curve]]], seeds: int) -> Iterator[Sampling]:
    say(f"## {seeds} searches by TPE beside {_RANDOM_SEARCHES} random ones, {GPUS} trials at a time")
    table("problem", "trials", "TPE's median regret", "random's", "TPE wins")
    problems = [sampling.bowl()]
    for each, found in tasks.items():
        curves = max(found.values(), key=len)
        problems.append(sampling.from_table(each.label, sampling.AXES[each.name], curves))
    for problem in problems:
        by_tpe = [sampling.by_tpe(problem, max(_BUDGETS), seed) for seed in range(seeds)]
        by_chance = [sampling.by_chance(problem, max(_BUDGETS), seed) for seed in range(_RANDOM_SEARCHES)]
        for trials in _BUDGETS:
            tpe, chance = ([min(e[:trials]) - problem.least for e in runs] for runs in (by_tpe, by_chance))
            wins = fmean((a < b) + (a == b) / 2 for a in tpe for b in chance)
            row(problem.name, str(trials), f"{median(tpe):.2g}", f"{median(chance):.2g}", f"{wins:.0%}")
            yield Sampling(problem.name, trials, median(tpe), median(chance), wins)
