"""An engine's arguments, checked and turned into what the extension takes."""

import datetime
from collections.abc import Iterable
from typing import Any, TypeVar

from ._errors import invalid
from ._how import Bytes, native_pages, text
from ._lease import Scope
from ._peer import RemoteRegion
from ._region import Region

R = TypeVar("R", Region, RemoteRegion)


def option_text(option: str, value: object) -> str:
    """An option's value, as it would stand in the environment."""
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:.9f}"
    if isinstance(value, bytes):
        raise invalid(f"option {option}: it takes text, not bytes")
    if isinstance(value, Iterable) and not isinstance(value, str):
        items = [str(item) for item in value]
        if option == "old_secrets" and any("," in item for item in items):
            raise invalid("option old_secrets: a secret with a comma cannot be listed")
        names = ",".join(items)
        if not names and option in ("backends", "nics"):
            raise invalid(f"option {option}: the list is empty; None allows all")
        return names
    return str(value)


def listed(regions: object) -> list[Any]:
    # A buffer that was given in place of its region is not taken apart.
    is_buffer = isinstance(regions, str | Bytes) or hasattr(regions, "__dlpack__")
    return list(regions) if isinstance(regions, Iterable) and not is_buffer else [regions]


def backend_names(backends: object) -> list[str]:
    joined = ",".join(text(name, "a backend's name") for name in listed(backends))
    if names := joined.replace(",", " ").split():
        return names
    raise invalid("backends is empty; give None for all")


def natives(regions: list[Any], kind: type[R], what: str) -> list[Any]:
    for region in regions:
        if not isinstance(region, kind):
            raise invalid(f"{what} takes a {kind.__name__}, not {type(region).__name__}")
    return [region._native for region in regions]


def native_scope(scope: object) -> tuple[object, ...]:
    if not isinstance(scope, Scope):
        raise invalid(f"scope takes a railio.Scope or a list of them, not {type(scope).__name__}")
    regions = natives(listed(scope.regions), Region, "a scope")
    pages = None if scope.pages is None else native_pages(scope.pages)
    return regions, pages, scope.size, scope.rows
