"""The arguments of a transfer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, SupportsIndex, TypedDict, runtime_checkable

from ._errors import invalid


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


@runtime_checkable
class HasToken(Protocol):
    """A `Lease`, whose module imports this one."""

    @property
    def token(self) -> str: ...


Bytes = bytes | bytearray | memoryview
IntegerList = Sequence[SupportsIndex] | SupportsDLPack
Integers = SupportsIndex | IntegerList


@dataclass(frozen=True, slots=True)
class Pages:
    """One side of a paged transfer.

    Row `r` of page `i` starts at `offset + indices[i] * stride + r * row_stride`. `stride` and
    `offset` hold one value, or one for each pair of the session. `row_stride` holds one for each
    dimension of `rows`, outermost first; with none, rows lie back to back.
    """

    indices: IntegerList
    stride: Integers
    offset: Integers = 0
    row_stride: Integers | None = None


@dataclass(frozen=True, slots=True)
class After:
    """A raw HIP or CUDA handle for `after=`. PyTorch's and CuPy's objects need none.

    Each GPU has a default stream with the same handle. With no `device`, that stands for the work
    on each GPU whose memory the session, or else the engine, has.
    """

    is_event: bool
    handle: int
    device: int | None = None

    @classmethod
    def event(cls, handle: int, device: int | None = None) -> "After":
        """From a `hipEvent_t` or a `cudaEvent_t`."""
        return cls(True, handle, device)

    @classmethod
    def stream(cls, handle: int, device: int | None = None) -> "After":
        """From a `hipStream_t` or a `cudaStream_t`."""
        return cls(False, handle, device)


class How(TypedDict, total=False):
    """The keywords that every transfer takes. All are captured at the call.

    notify: bytes that reach the peer once the transfer's own are visible.
    lease: a `Lease` or its token. If the transfer fails or is refused, that lease ends badly.
    deadline: seconds from the call, 60 by default. With None, it has none.
    after: a GPU event or stream. Nothing moves until its work has ended.
    tag: reports the end through `IOEngine.poll`, as `Finished`.
    expect: with `notify` and `lease`, the count that ends a lease whose owner stated none.
    allow_overlap: accepts destinations that overlap, whose bytes are then undefined.
    priority: "high" goes before "normal", the default, and "low" takes what those leave.
    durable: success also means that what it wrote to files has reached stable storage.
    """

    notify: Bytes | None
    lease: str | HasToken | None
    deadline: float | None
    after: object
    tag: int | None
    expect: int | None
    allow_overlap: bool
    priority: Literal["high", "normal", "low"]
    durable: bool


def seconds(value: Any, what: str) -> float:
    if not hasattr(value, "__float__"):
        raise invalid(f"{what} takes seconds, or math.inf for no limit; not {type(value).__name__}")
    return float(value)


def text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise invalid(f"{what} is a str, not {type(value).__name__}")
    return value


def token_of(lease: object) -> str:
    return text(lease.token if isinstance(lease, HasToken) else lease, "a lease's token")


def on_host(tensor: Any) -> Any:
    """Copies a PyTorch tensor of indices to the host, which waits for the tensor's stream."""
    return tensor.cpu()


def native_after(after: Any) -> tuple[bool, int, int | None] | None:
    if after is None:
        return None
    if isinstance(after, After):
        return after.is_event, after.handle, after.device
    return *_handle_of(after), _device_of(after)


def _device_of(work: Any) -> int | None:
    """PyTorch's objects have a `device.index`. CuPy's streams have a `device_id`, or -1."""
    number = getattr(getattr(work, "device", None), "index", getattr(work, "device_id", None))
    return number if isinstance(number, int) and number >= 0 else None


def _handle_of(after: Any) -> tuple[bool, int]:
    if hasattr(after, "__cuda_stream__"):
        return False, after.__cuda_stream__()[1]
    for name in ("cuda_stream", "native_handle"):
        if hasattr(after, name):
            return False, getattr(after, name)
    for name in ("cuda_event", "event_id"):
        if hasattr(after, name):
            if not getattr(after, name):
                raise invalid("after: the event has not been recorded")
            return True, getattr(after, name)
    kind = type(after).__name__
    if hasattr(after, "ptr") and kind.endswith(("Event", "Stream")):
        return kind.endswith("Event"), after.ptr
    raise invalid(
        f"after takes a GPU event or stream, not {kind}; a raw handle goes in railio.After"
    )


def native_pages(pages: Pages) -> tuple[object, ...]:
    if not isinstance(pages, Pages):
        raise invalid(
            f"the pages of a transfer or a scope are a railio.Pages, not {type(pages).__name__}"
        )
    return pages.indices, pages.stride, pages.offset, pages.row_stride
