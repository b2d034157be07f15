"""Queues. Where TensorFlow would wait for another run, these raise, and leave the queue as it was."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

from graphdef.dtypes import DType
from graphdef.errors import InvalidArgumentError, UnsupportedError, quoted
from graphdef.ops.state.handles import handle_shape, held, kept_copy, rows_of, scalar_int, zeros
from graphdef.rules import Fact, KernelContext, ShapeContext, kernel, shape
from graphdef.rules.dims import require
from graphdef.rules.values import Handle
from graphdef.shapes import SCALAR, UNKNOWN, Shape
from graphdef.tensors import Array

Element = Sequence[Array]
_TIMEOUT = ("timeout_ms",)


class Queue(Handle):
    def __init__(self, name: str, dtypes: list[DType], shapes: list[Shape], capacity: int) -> None:
        require(len(shapes) in (0, len(dtypes)), "there must be one shape for each component")
        if any(dtype.is_handle for dtype in dtypes):
            raise UnsupportedError("a queue can hold only plain tensors")
        self.name, self.dtypes, self.shapes, self.capacity = quoted(name), dtypes, shapes, capacity
        self.is_closed = False
        self.elements: deque[Element] = deque()
        self._lock = threading.Lock()

    def put(self, elements: Sequence[Element]) -> None:
        for element in elements:
            for component, wanted in zip(element, self.shapes):
                if not wanted.is_compatible_with(component.shape):
                    raise InvalidArgumentError(f"a component must have shape {wanted}, not {Shape(component.shape)}")
        with self._lock:
            require(not self.is_closed, f"the queue {self.name} is closed")
            has_room = self.capacity < 0 or len(self.elements) + len(elements) <= self.capacity
            require(has_room, f"the queue {self.name} is full: it has room for {self.capacity} elements")
            self.elements.extend(elements)

    def take(self, count: int, or_the_rest: bool = False) -> list[Element]:
        require(count >= 0, f"{count} elements cannot be taken")
        with self._lock:
            size = len(self.elements)
            if or_the_rest and self.is_closed and size:
                count = min(count, size)
            require(count <= size, f"the queue {self.name} " + (f"has only {size} of {count}" if size else "is empty"))
            return [self.elements.popleft() for _ in range(count)]

    def take_batch(self, count: int, or_the_rest: bool) -> list[Array]:
        """A size that the queue leaves open is padded with zeros to the largest."""
        require(self.shapes, f"the queue {self.name} has no shapes, so it gives one element at a time")
        elements, batches = self.take(count, or_the_rest), []
        for slot, (declared, dtype) in enumerate(zip(self.shapes, self.dtypes)):
            parts = [element[slot] for element in elements]
            sizes = [max((p.shape[axis] for p in parts), default=size or 0) for axis, size in enumerate(declared)]
            batches.append(zeros(Shape([len(parts), *sizes]), dtype))
            for row, part in enumerate(parts):
                corner: tuple[Any, ...] = (row, *map(slice, part.shape), ...)
                batches[-1][corner] = part
        return batches


def _queue(handle: Handle, dtypes: list[DType]) -> Queue:
    queue = held(handle, Queue)
    if list(dtypes) != list(queue.dtypes):
        raise InvalidArgumentError(f"the queue {queue.name} holds {', '.join(map(str, queue.dtypes))}")
    return queue


def _versions(*names: str) -> list[str]:
    return [name + version for name in names for version in ("", "V2")]


@shape(*_versions("FIFOQueue", "PaddingFIFOQueue", "RandomShuffleQueue", "PriorityQueue"), "FakeQueue")
def queue_shape(*inputs: Fact, shapes: Sequence[Shape] = (), ctx: ShapeContext) -> Fact:
    priority = (SCALAR,) if ctx.node.op.startswith("Priority") else ()
    return Fact(handle_shape(ctx.node.output().dtype), handle=(*priority, *shapes) if shapes else None)


@kernel(*_versions("FIFOQueue", "PaddingFIFOQueue"), ignores=("container",))
def new_queue(
    *, component_types: list[DType], shapes: list[Shape], capacity: int, shared_name: str, ctx: KernelContext
) -> Queue:
    def make() -> Queue:
        if ctx.node.op.startswith("Padding"):
            require(shapes and all(shapes), "the rank of each component must be given")
        else:
            require(all(shape.is_fully_defined for shape in shapes), "only a padding queue can leave sizes open")
        return Queue(ctx.node.name, component_types, shapes, capacity)

    return ctx.shared(make) if shared_name else ctx.private(make)


@shape(*_versions("QueueEnqueue", "QueueEnqueueMany", "QueueClose"))
def no_result_shape(handle: Fact, components: list[Fact] | None = None) -> None:
    pass


@kernel(*_versions("QueueEnqueue"), ignores=_TIMEOUT)
def enqueue(handle: Handle, components: list[Array], *, Tcomponents: list[DType]) -> None:
    _queue(handle, Tcomponents).put([[kept_copy(component) for component in components]])


@kernel(*_versions("QueueEnqueueMany"), ignores=_TIMEOUT)
def enqueue_many(handle: Handle, components: list[Array], *, Tcomponents: list[DType]) -> None:
    columns = [rows_of(kept_copy(component)) for component in components]
    require(len(set(map(len, columns))) == 1, "the components must have the same first size")
    _queue(handle, Tcomponents).put(list(zip(*columns)))


@shape(*_versions("QueueDequeue"))
def dequeue_shape(handle: Fact, *, component_types: list[DType]) -> list[Shape]:
    count = len(component_types)
    return list(handle.handle) if handle.handle and len(handle.handle) == count else [UNKNOWN] * count


@kernel(*_versions("QueueDequeue"), ignores=_TIMEOUT)
def dequeue(handle: Handle, *, component_types: list[DType]) -> Element:
    return _queue(handle, component_types).take(1)[0]


@shape(*_versions("QueueDequeueMany"))
def dequeue_many_shape(handle: Fact, count: Fact, *, component_types: list[DType]) -> list[Shape]:
    return [Shape([count.scalar()]) + item for item in dequeue_shape(handle, component_types=component_types)]


@kernel(*_versions("QueueDequeueMany"), ignores=_TIMEOUT)
def dequeue_many(handle: Handle, count: Array, *, component_types: list[DType]) -> list[Array]:
    return _queue(handle, component_types).take_batch(scalar_int(count, "the count"), or_the_rest=False)


@shape(*_versions("QueueDequeueUpTo"))
def dequeue_up_to_shape(handle: Fact, count: Fact, *, component_types: list[DType]) -> list[Shape]:
    return dequeue_many_shape(handle, Fact(), component_types=component_types)


@kernel(*_versions("QueueDequeueUpTo"), ignores=_TIMEOUT)
def dequeue_up_to(handle: Handle, count: Array, *, component_types: list[DType]) -> list[Array]:
    return _queue(handle, component_types).take_batch(scalar_int(count, "the count"), or_the_rest=True)


@kernel(*_versions("QueueClose"), ignores=("cancel_pending_enqueues",))
def close(handle: Handle) -> None:
    held(handle, Queue).is_closed = True


@shape(*_versions("QueueSize", "QueueIsClosed"))
def status_shape(handle: Fact) -> Shape:
    return SCALAR


@kernel(*_versions("QueueSize"))
def size(handle: Handle) -> int:
    return len(held(handle, Queue).elements)


@kernel(*_versions("QueueIsClosed"))
def is_closed(handle: Handle) -> bool:
    return held(handle, Queue).is_closed
