"""Connected components, by union and find."""

from typing import Any

from nodewise.kernels.compiler import inline, kernel
from nodewise.kernels.scalars import get, put


@inline
def _root(parents: Any, node: Any) -> Any:
    while get(parents, node) != node:
        put(parents, node, get(parents, get(parents, node)))
        node = get(parents, node)
    return node


@kernel
def join_components(indptr: Any, indices: Any, parents: Any) -> None:
    """`parents` comes as each node's own number, and ends as the lowest number in its component."""
    for row in range(len(parents)):
        own = _root(parents, get(parents, row))
        for entry in range(get(indptr, row), get(indptr, row + 1)):
            other = _root(parents, get(indices, entry))
            if other != own:
                put(parents, max(own, other), min(own, other))
                own = min(own, other)
    for row in range(len(parents)):
        put(parents, row, get(parents, get(parents, row)))
