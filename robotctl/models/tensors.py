"""Moving numbers to a device, and replaying fixed sequences of GPU kernels."""

import dataclasses
import threading
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from torch import Tensor

MAX_GRAPHS = 16


def as_tensor(values: object, device: torch.device) -> Tensor:
    """As float32, or complex64."""
    array = np.asarray(values)
    return torch.from_numpy(np.array(array, np.complex64 if array.dtype.kind == "c" else np.float32)).to(device)


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the processor multiplies in it, and float32 elsewhere."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32


def map_tensors(change: Callable[[Tensor], Any], nest: Any) -> Any:
    """A copy of nested dataclasses and tuples, with each tensor changed."""
    if isinstance(nest, Tensor):
        return change(nest)
    if isinstance(nest, tuple):
        return tuple(map_tensors(change, part) for part in nest)
    if dataclasses.is_dataclass(nest) and not isinstance(nest, type):
        return dataclasses.replace(nest, **{name: map_tensors(change, part) for name, part in vars(nest).items()})
    return nest


def record_graph[Result](work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
    """Record `work` as a CUDA graph. Return what replays it, and the tensors that each replay fills."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()  # Libraries choose kernels and take their workspaces on the first call, which cannot be recorded.
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        result = work()
    return graph.replay, result


class Replayed:
    """A function of tensors in frozen dataclasses, recorded once for each set of shapes and then launched as one.

    It must read no tensor's value on the host, and no tensor but its arguments and constants.
    """

    def __init__(self, work: Callable[..., Any], record: Callable[..., Any] = record_graph) -> None:
        self._work, self._record, self._lock = work, record, threading.Lock()
        self._graphs: dict[Hashable, tuple[list[Tensor], Callable[[], None], Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        given: list[Tensor] = []

        def describe(values: Tensor) -> Hashable:
            given.append(values)
            return values.shape, values.dtype, values.device

        key = map_tensors(describe, arguments)
        with self._lock:
            graph = self._graphs.pop(key) if key in self._graphs else self._new_graph(arguments)
            slots, replay, result = self._graphs[key] = graph
            if len(self._graphs) > MAX_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            for slot, values in zip(slots, given, strict=True):
                slot.copy_(values)
            replay()
            return map_tensors(lambda values: values.to("cpu", copy=True), result)

    def _new_graph(self, arguments: tuple[Any, ...]) -> tuple[list[Tensor], Callable[[], None], Any]:
        fixed, slots = map_tensors(torch.clone, arguments), list[Tensor]()
        map_tensors(slots.append, fixed)
        replay, result = self._record(lambda: self._work(*fixed))
        return slots, replay, result
