"""The extension fills these classes' slots itself, in the order of their fields."""

from dataclasses import dataclass

from ._errors import Error


@dataclass(frozen=True, slots=True)
class Notification:
    """A peer's transfer has ended. With no `error`, its bytes are visible."""

    sender: str
    payload: bytes
    error: Error | None
    sender_id: int


@dataclass(frozen=True, slots=True)
class PeerLost:
    """A peer that this engine connected to has gone, or one connected to it has died."""

    name: str
    id: int
    error: Error


@dataclass(frozen=True, slots=True)
class Finished:
    """A transfer or a lease that was given a tag is final."""

    tag: int
    error: Error | None


Event = Notification | PeerLost | Finished
