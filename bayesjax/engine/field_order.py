"""NumPyro distributions as pytrees whose structure is the same in every process.

NumPyro flattens a distribution in the order of a `set`, which follows the process's hash seed. A
compiled program takes its inputs by position, so in another process `Normal(1, 20)` could arrive as
`Normal(20, 1)`. Distributions therefore enter and leave a program with their fields sorted by name.
"""

from typing import Any

import jax

from bayesjax.numerics.pytree import static, struct


@struct
class SortedFields:
    data: dict[str, Any]  # JAX flattens a dict in the order of its keys
    kind: Any = static()
    aux: tuple[tuple[str, Any], ...] = static()


def is_distribution(kind: type) -> bool:
    """Told by a method's name, since NumPyro is slow to import and many fits never need it."""
    return hasattr(kind, "gather_pytree_data_fields")


def _is_numpyros(node: Any) -> bool:
    """A user's subclass may flatten in a way of its own. No program that takes one is kept."""
    return is_distribution(type(node)) and type(node).__module__.startswith("numpyro.")


def sort_fields(tree: Any) -> Any:
    def sort(node: Any) -> Any:
        if not _is_numpyros(node):
            return node
        kind, (data, aux) = type(node), node.tree_flatten()
        return SortedFields(
            sort_fields(dict(zip(kind.gather_pytree_data_fields(), data, strict=True))),
            kind,
            tuple(sorted(zip(kind.gather_pytree_aux_fields(), aux, strict=True))),
        )

    return jax.tree.map(sort, tree, is_leaf=_is_numpyros)


def restore_fields(tree: Any) -> Any:
    """The inverse of `sort_fields`."""

    def restore(node: Any) -> Any:
        if not isinstance(node, SortedFields):
            return node
        kind, data, aux = node.kind, restore_fields(node.data), dict(node.aux)
        return kind.tree_unflatten(
            tuple(aux[name] for name in kind.gather_pytree_aux_fields()),
            tuple(data[name] for name in kind.gather_pytree_data_fields()),
        )

    return jax.tree.map(restore, tree, is_leaf=lambda node: isinstance(node, SortedFields))
