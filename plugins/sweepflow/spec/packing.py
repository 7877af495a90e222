"""Values as JSON that keeps what plain JSON loses: spellings, `raw`, and keys that are not text."""

from typing import Any

from sweepflow.spec.values import NOTHING, Raw, Split, Typed, scalar


def pack(value: Any) -> Any:
    if isinstance(value, Typed):
        return {"typed": value.text}
    if isinstance(value, Split):
        return {"split": list(value)}
    if isinstance(value, Raw):
        return {"raw": None if value is NOTHING else str(value)}
    if isinstance(value, dict):
        return {"pairs": [[pack(key), pack(item)] for key, item in value.items()]}
    return [pack(item) for item in value] if isinstance(value, list) else value


def unpack(value: Any) -> Any:
    if isinstance(value, list):
        return [unpack(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "pairs" in value:
        return {unpack(key): unpack(item) for key, item in value["pairs"]}
    if "split" in value:
        return Split(value["split"])
    if "typed" in value:
        return scalar(value["typed"])
    return NOTHING if value["raw"] is None else Raw(value["raw"])
