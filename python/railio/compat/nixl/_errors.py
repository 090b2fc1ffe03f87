"""railio's errors as NIXL's exceptions."""

import contextlib
from collections.abc import Iterator

import railio

from . import bindings

_EXCEPTIONS: dict[str, type[Exception]] = {
    "invalid_argument": bindings.nixlInvalidParamError,
    "not_found": bindings.nixlNotFoundError,
    "closed": bindings.nixlNotFoundError,
    "stale": bindings.nixlRemoteDisconnectError,
    "peer_lost": bindings.nixlRemoteDisconnectError,
    "deadline": bindings.nixlRemoteDisconnectError,
    "cancelled": bindings.nixlCancelledError,
}


def exception_for(error: railio.Error) -> Exception:
    return _EXCEPTIONS.get(error.code.value, bindings.nixlBackendError)(str(error))


@contextlib.contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except railio.Error as error:
        raise exception_for(error) from error
