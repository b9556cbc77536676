"""The workers of one trial, through `torch.distributed`. Each function also works alone."""

from typing import Any, TypeVar

from torch import Tensor, distributed

T = TypeVar("T")


def size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def summed(tensor: Tensor) -> Tensor:
    """The sum over workers, in place."""
    if size() > 1:
        distributed.all_reduce(tensor)
    return tensor


def gathered(value: T) -> list[T]:
    """Every worker's value, in order of rank."""
    values: list[Any] = [value] * size()
    if size() > 1:
        distributed.all_gather_object(values, value)
    return values
