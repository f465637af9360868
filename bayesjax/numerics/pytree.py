"""Immutable records that JAX can trace."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax

T = TypeVar("T")


def static(**options: Any) -> Any:
    """Declare a field that belongs to the pytree's structure, not to its leaves."""
    return dataclasses.field(metadata={"static": True}, **options)


def build(cls: type[T], **fields: Any) -> T:
    """Make a record without running its constructor's checks."""
    record = object.__new__(cls)
    record.__dict__.update(fields)
    return record


def replace(record: T, **fields: Any) -> T:
    """Copy a record with some fields changed, without running its constructor's checks."""
    kept = {f.name: getattr(record, f.name) for f in dataclasses.fields(record)}  # type: ignore[arg-type]
    return build(type(record), **(kept | fields))


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def struct(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass and a pytree.

    JAX rebuilds pytrees around placeholders, so unflattening bypasses `__post_init__`.
    """
    own_repr = cls.__repr__ is not object.__repr__ and not hasattr(cls.__repr__, "__wrapped__")
    cls = dataclasses.dataclass(frozen=True, eq=False, repr=not own_repr)(cls)
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    fixed = tuple(f.name for f in fields if f.metadata.get("static"))
    traced = tuple(f.name for f in fields if not f.metadata.get("static"))

    def flatten(record: T) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(record, n) for n in traced], tuple(getattr(record, n) for n in fixed)

    def flatten_with_keys(record: T) -> tuple[list[Any], tuple[Any, ...]]:
        children, aux = flatten(record)
        return list(zip(map(jax.tree_util.GetAttrKey, traced), children, strict=True)), aux

    def unflatten(aux: tuple[Any, ...], children: Any) -> T:
        return build(cls, **dict(zip(fixed + traced, (*aux, *children), strict=True)))

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls


@dataclass_transform(frozen_default=True)
def settings(cls: type[T]) -> type[T]:
    """Make a class frozen, hashable and a pytree with no leaves, so it passes through `jit`."""
    return jax.tree_util.register_static(dataclasses.dataclass(frozen=True)(cls))  # type: ignore
