"""Which way each metric is better, and which one decides."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache

from sweepflow.metrics.names import SPLIT_WORDS, SPLITS, words_of

# All of these are matched against whole words of a metric's name.
_LOSS = re.compile(r"loss(es)?|nll|perplexity|ppl|bpb|bpc|bits")
_LOWER = re.compile(r"errors?|err\d*|r?mse|mae|mape|wer|cer|ter|eer|fid|lpips|ece|brier|regret")
# A task's one headline figure, its usual scores, and those that tell only part of the story.
_HEADLINE = re.compile(r"main|fitness|m?ap|miou")
_SCORE = re.compile(
    r"m?acc1?|accs|accuracy|accuracies|top1|f1|auc|auroc|auprc|roc|(sacre)?bleu\d?|chrf|meteor|cider|rouge\w*"
    r"|rewards?|rew|returns?|success|win|iou|dice|jaccard|psnr|ssim|ndcg\d*|mrr|em|exact|pass|spearmanr?"
    r"|pearsonr?|mcc|matthews|r2"
)
_PARTIAL = re.compile(r"precision|recall|sensitivity|specificity|top5|acc5|m?ap(50|75)|hits\d*")
_HIGHER = re.compile(f"{_HEADLINE.pattern}|{_SCORE.pattern}|{_PARTIAL.pattern}")
_KNOWN = re.compile(f"{_HIGHER.pattern}|{_LOSS.pattern}|{_LOWER.pattern}")
# With one of these, a name is about a metric or the machinery, and is neither better high nor low.
_NEUTRAL = re.compile(
    r"std|stderr|stdev|sem?|var|variance|ci\d*|scale|coef|weight|count|num|n|len|length|time|seconds?|runtime"
    r"|latency|speed|throughput|fps|memory|mem|params|parameters|size|tokens|flops|grad|kl|clip|logits|logps"
    r"|chosen|rejected|margins|support|samples|threshold|drop|gap|diff|delta|degradation|reduction"
)
_DIAGNOSTIC = re.compile(r"entropy|norm|steps?|epochs?|ratio|frac")
# Such losses move with an opponent or with the data that a policy collects, so a lower one is no better.
_MOVING = re.compile(r"policy|actor|critic|value|pg|vf|discriminator|generator|disc|gen|d|g")
_ONE_BATCH = frozenset({"step", "batch", "iterations"})
_OVERALL = frozenset({"all", "overall", "average", "avg", "macro"})
# These do not say what a metric is about.
_FILLERS = SPLIT_WORDS | {
    *("metrics", "metric", "results", "scores", "score", "mean", "total", "final", "last", "epoch", "ep"),
    *("episode", "episodic", "rollout", "charts", "rate", "match", "none", "at", "correlation"),
}


def usual_goal(name: str) -> str | None:
    """Return "min" or "max" if a metric's name says which way it is better."""
    words = _words(name)
    if _any(_NEUTRAL, words):
        return None
    if _any(_LOSS, words) or _any(_LOWER, words):
        # A `dice_loss` is a loss and a `top1_error` an error, but `accuracy_minus_error` is anyone's guess.
        return None if {"acc", "accuracy"} & set(words) else "min"
    return "max" if _any(_HIGHER, words) and words != ("main",) else None


def goals_for(
    metrics: Collection[str], declared: Mapping[str, str], asked: Mapping[str, str | None]
) -> dict[str, str]:
    """Return "min" or "max" for the metrics whose goal is known, or nothing if none of them decides.

    The deciding one comes first: what was asked, then what the file says, then what the names suggest.
    """
    named = [name for name in (*asked, *declared) if name in metrics]
    first = named[0] if named else deciding(metrics)
    if first is None:
        return {}
    goals = {
        name: asked.get(name) or declared.get(name) or usual_goal(name) for name in (first, *named, *metrics)
    }
    return {name: goal for name, goal in goals.items() if goal} if goals[first] else {}


def with_own_first(own: Mapping[str, str], declared: Mapping[str, str]) -> dict[str, str]:
    """Return the file's goals with an entry's own, which comes first and overrides them."""
    return {**own, **declared, **own}


def deciding(metrics: Collection[str]) -> str | None:
    """Return the metric that a researcher would pick the best run by, or None if the names leave a doubt."""
    moving = any(_any(_MOVING, _words(name)) and _any(_LOSS, _words(name)) for name in metrics)
    known = [
        name
        for name in metrics
        if usual_goal(name)
        and _ONE_BATCH.isdisjoint(_words(name))
        and not (moving and _any(_LOSS, _words(name)) and _standing(name)[0] > 2)
    ]
    if not known:
        return None
    top = min(map(_standing, known))
    peers = [name for name in known if _standing(name) == top]
    if _any(_LOSS, _words(peers[0])):
        # One that we do not know may well be the task's score.
        if any(_is_unknown(name) and _standing(name)[0] < top[0] for name in metrics):
            return None
    elif top[1] == 2 and len(peers) > 1:
        return None
    # Of `mmlu.acc` and `mmlu_law.acc` the first sums up the other. Of `arc.acc` and `piqa.acc`, neither.
    subjects = {name: _subject(name) for name in peers}
    widest = min(peers, key=lambda name: (len(subjects[name]), _OVERALL.isdisjoint(_words(name))))
    return widest if all(subjects[widest] <= each for each in subjects.values()) else None


@lru_cache(maxsize=8192)
def _parts(name: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the words that say where a metric is, and what: `word_count.acc.mean` divides at `acc`."""
    name = re.sub(r"(?i)(ap)[_@]?(50|0?\.50?)[-_:](95|0?\.95)", r"\1", name)
    name = re.sub(r"(?i)(ap)[_@]0?\.5\b", r"\g<1>50", re.sub(r"(?i)(top|acc)[-_@]([15])\b", r"\1\2", name))
    parts = [words_of(part) for part in name.split(".")]
    cut = max((place for place, part in enumerate(parts) if _any(_KNOWN, part)), default=len(parts) - 1)
    return sum(parts[:cut], ()), sum(parts[cut:], ())


def _words(name: str) -> tuple[str, ...]:
    return _parts(name)[1]


def _any(pattern: re.Pattern[str], words: Collection[str]) -> bool:
    return any(map(pattern.fullmatch, words))


def _standing(name: str) -> tuple[int, int, bool]:
    """Return a key that is lowest for the most telling metric. Validation comes before test."""
    every, words = set(words_of(name)), _words(name)
    trained = bool(every & SPLITS["train"])
    held_out = not trained and bool(every & SPLIT_WORDS)
    if _any(_LOSS, words):
        tier = 2 if held_out else 5 if trained else 4
    else:
        tier = 0 if held_out else 3 if trained else 1
    return (
        tier,
        2 if _any(_PARTIAL, words) else 0 if _any(_HEADLINE, words) else 1,
        bool(every & SPLITS["test"]),
    )


def _is_unknown(name: str) -> bool:
    words = _words(name)
    return not (usual_goal(name) or _any(_NEUTRAL, words) or _any(_DIAGNOSTIC, words))


def _subject(name: str) -> frozenset[str]:
    """Return the words that say what a metric is taken of: a task, a class or a part of the model."""
    words = {word for part in _parts(name) for word in part}
    return frozenset(() if words & _OVERALL else (w for w in words - _FILLERS if not _KNOWN.fullmatch(w)))
