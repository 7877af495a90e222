"""Evaluates a draft's remaining keys to make a frozen `Job`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from sweepflow.plan import BestOf, Gate, Job
from sweepflow.spec.expr import paths
from sweepflow.spec.expr.template import Template
from sweepflow.spec.jobs.draft import Draft
from sweepflow.spec.jobs.reads import PICK_FIELDS
from sweepflow.spec.jobs.rendering import CommandRenderer
from sweepflow.spec.matrix import points
from sweepflow.spec.parse import limits
from sweepflow.spec.parse.problems import Mistake, Problems, suggest
from sweepflow.spec.parse.values import is_unset, plain
from sweepflow.spec.schema import clusters, convert, keys, resources, tracking

_SHAPING = tuple(name for name, key in keys.JOB_VALUES.items() if key.shapes)
_PATH_WEIGHT = 80
_OTHERS = tuple(name for name, key in keys.JOB_VALUES.items() if not key.shapes)


class JobBuilder:
    """Makes the jobs of one plan from their drafts: first each one's `shape`, then the rest."""

    def __init__(
        self,
        folder: str,
        experiment: str,
        renderer: CommandRenderer,
        cluster: clusters.Cluster,
        reservations: Mapping[str, tuple[int, ...]],
        problems: Problems,
    ) -> None:
        self._folder = paths.escaped(folder)
        self._experiment = experiment
        self._renderer = renderer
        self._cluster = cluster
        self._reservations = reservations
        self._problems = problems

    def shape(self, draft: Draft) -> dict[str, Any]:
        """Return the fields that decide the job's place in the graph and the queue."""
        fields = self._settings(draft, _SHAPING)
        try:
            fields |= resources.gpu_fields(fields["gpus"], fields["gpu_memory"], fields["nodes"])
        except Mistake as mistake:
            self._problems.report(mistake.at(draft.entry.places["nodes"], "share"))
        for key in ("needs", "after", "uses", "releases"):
            fields[key] = tuple(other.id for other in draft.links.get(key, ()))
        fields["gates"] = tuple(map(Gate, self._listed(draft, "wait_for")))
        if (name := fields["reservation"]) is not None:
            if name not in self._reservations:
                fix = suggest(name, self._reservations, "declare it under 'reservations'")
                place = draft.entry.places["reservation"]
                self._problems.error(place, f"there is no reservation '{name}'", fix, "reservation")
            fields["reservation"] = name if self._reservations.get(name) else None
        return fields

    def build_all(self, drafts: list[Draft], shapes: list[dict[str, Any]]) -> list[Job]:
        jobs, total, most = [], 0, limits.PLAN_SIZE.value
        for draft, shape in zip(drafts, shapes, strict=True):
            jobs.append(self.build(draft, shape))
            if (total := total + size_of(jobs[-1])) > most:
                raise limits.PLAN_SIZE.exceeded(total, "the plan's jobs take at least", draft.entry.place)
        return jobs

    def build(self, draft: Draft, shape: dict[str, Any]) -> Job:
        entry = draft.entry
        for name in entry.own_lets:
            draft.attempt(name, entry.lets[name], self._problems, partial(draft.lookup, name))
        cwd = self._path(draft, "cwd")
        inputs = self._listed(draft, "inputs")
        placed = self._cluster.job_fields(shape["nodes"] or 1, self._cluster_layers(draft))
        return Job(
            id=draft.id,
            name=entry.name,
            cwd=paths.anchored(cwd, self._folder) if cwd else self._folder,
            axes=plain(draft.point.axes),
            labels=points.labels(draft.point.axes),
            inputs=inputs,
            outputs=self._listed(draft, "outputs"),
            checkpoint=self._path(draft, "checkpoint"),
            **shape,
            **self._settings(draft, _OTHERS),
            tracking=self._tracking(draft),
            **placed,
            **self._renderer.fields(draft, cwd, inputs, self._cluster.uses_srun(placed.get("slurm"))),
            setting=draft.trial_name,
            trial=draft.point.trial,
            # After the command, whose expressions say how many of the best they read.
            best_of=_best_of(draft) if entry.reads.best else (),
        )

    def _settings(self, draft: Draft, names: tuple[str, ...]) -> dict[str, Any]:
        entry = draft.entry
        fields = {name: entry.fixed[name] for name in names}
        for name, template in entry.computed.items():
            if name in fields:
                fields[name] = draft.attempt(name, template, self._problems, partial(draft.setting, name))
        return fields

    def _path(self, draft: Draft, key: str) -> str | None:
        if (template := draft.entry.paths.get(key)) is None:
            return None
        return draft.attempt(key, template, self._problems, partial(_one_path, key, draft, template))

    def _listed(self, draft: Draft, key: str) -> tuple[Any, ...]:
        if key not in draft.entry.lists:
            return ()
        work = partial(_entries, key)
        found = [self._renderer.once(draft, key, template, work) or () for template in draft.entry.lists[key]]
        return tuple(dict.fromkeys(item for items in found for item in items))

    def _cluster_layers(self, draft: Draft) -> dict[str, list[clusters.Settings | None]]:
        return {
            key: [self._renderer.once(draft, key, layer, partial(_cluster_layer, key)) for layer in layers]
            for key, layers in draft.entry.clusters.items()
        }

    def _tracking(self, draft: Draft) -> dict[str, str]:
        chosen = draft.checked("tracking", self._problems)
        return tracking.variables(chosen, self._experiment, draft.entry.name, draft.id) if chosen else {}


def _best_of(draft: Draft) -> tuple[BestOf, ...]:
    reads = draft.entry.reads
    return tuple(
        BestOf(
            entry=name,
            count=max(read.count, draft.ranks.get(name, 1)),
            reads_all=not reads.whole.isdisjoint((name, None)),
            fields=tuple(field for field in PICK_FIELDS if field in read.fields),
        )
        for name, read in sorted(reads.best.items())
        if draft.candidates(name)
    )


def size_of(job: Job) -> int:
    """Return the size of all in the job that an expression can make long."""
    texts = [job.command, job.late or "", job.checkpoint or "", *job.env.values(), *job.labels.values()]
    found = sum(map(len, texts))
    if job.gates or job.inputs or job.outputs:
        files = [*job.inputs, *(gate.path for gate in job.gates), *(each.value for each in job.outputs)]
        found += sum(map(len, files)) + _PATH_WEIGHT * len(files)
    return found


def _one_path(key: str, draft: Draft, template: Template) -> str | None:
    value = draft.early(key, template, in_path=True)
    return None if is_unset(value) else convert.named(key, paths.path, value)


def _cluster_layer(key: str, draft: Draft, template: Template) -> Any:
    value = draft.early(key, template)
    return {} if is_unset(value) else convert.named(key, clusters.READERS[key], value)


def _entries(key: str, draft: Draft, template: Template) -> Any:
    read = paths.outputs if key == "outputs" else paths.files
    return convert.named(key, lambda value: list(read(value)), draft.early(key, template, in_path=True))
