"""Each node's heat wavelet on its own neighbourhood, and the wavelet's characteristic function.

A neighbourhood's members are numbered from 1, the centre first. Number 0 marks a node outside it.
"""

from typing import Any

import numpy as np

from nodewise.kernels import threads
from nodewise.kernels.compiler import inline, kernel
from nodewise.kernels.memory import reading
from nodewise.kernels.scalars import get, put

_WORK_PER_MEMBER = 100
# Sums are in float64 and results are rounded to this grid, so the order of a sum leaves no trace.
_RESOLUTION = 2.0**24


def characteristic_functions(
    neighbours: tuple[np.ndarray, np.ndarray],
    edges: tuple[np.ndarray, np.ndarray, np.ndarray],
    nodes: np.ndarray,
    hops: int,
    cap: int,
    coefficients: np.ndarray,
    step: float,
    points: int,
) -> np.ndarray:
    """The real parts, then the imaginary parts, of mean_u exp(i·t·ψ_u) at t = step, 2·step, ..., points·step.

    ψ = Σ_k coefficients[k] T_k(S) δ, with S the normalised adjacency among at most `cap` nodes within `hops`.
    `neighbours` is CSR with each row in order of preference. `edges` is weighted CSR with each edge listed once.
    """
    out = np.empty((len(nodes), 2 * points), np.float32)
    room = int(np.sort(np.diff(edges[0]))[-cap:].sum()) + 1
    job = tuple(map(reading, neighbours)), tuple(map(reading, edges)), reading(nodes), hops, coefficients, step, out

    def describe(first: int, last: int) -> None:
        places, members = np.zeros(len(edges[0]), np.int32), np.empty(cap + 1, np.int32)
        local = np.zeros(cap + 2, np.int64), np.empty(room, np.int32), np.empty(room)
        _describe(first, last, job, places, members, local, tuple(np.empty((4, cap + 1))))

    threads.run(describe, threads.even_ranges(len(nodes), cap * _WORK_PER_MEMBER))
    return out


@inline
def _gather(neighbours: Any, centre: int, hops: int, places: Any, members: Any) -> int:
    """Search breadth first until `members` is full, and return their count.

    The nodes of a frontier take turns to add a neighbour, so that one hub can't crowd out the others.
    """
    indptr, indices = neighbours
    members[1], places[centre] = centre, 1
    start, count = 1, 1
    for _ in range(hops):
        end, turn, more = count + 1, 0, True
        while more:
            more = False
            for member in range(start, end):
                node = get(members, member)
                entry = get(indptr, node) + turn
                if entry < get(indptr, node + 1):
                    more, other = True, get(indices, entry)
                    if not get(places, other):
                        if count == len(members) - 1:
                            return count
                        count += 1
                        members[count], places[other] = other, count
            turn += 1
        start = end
    return count


@inline
def _induce(edges: Any, places: Any, members: Any, count: int, local: Any) -> None:
    """Copy the edges among the members into `local`."""
    indptr, indices, weights = edges
    offsets, ends, values = local
    found = 0
    for member in range(1, count + 1):
        node = get(members, member)
        for entry in range(get(indptr, node), get(indptr, node + 1)):
            place = get(places, get(indices, entry))
            # An edge to an outsider is written, then overwritten: faster than a branch.
            put(ends, found, place)
            put(values, found, get(weights, entry))
            found += place > 0
        put(offsets, member + 1, found)


@inline
def _add_product(local: Any, count: int, x: Any, total: Any) -> None:
    """total += A x, where `local` lists each edge of the symmetric A once."""
    offsets, ends, values = local
    for member in range(1, count + 1):
        own, received = get(x, member), 0.0
        for edge in range(get(offsets, member), get(offsets, member + 1)):
            other, weight = get(ends, edge), get(values, edge)
            received += weight * get(x, other)
            put(total, other, get(total, other) + weight * own)
        put(total, member, get(total, member) + received)


@inline
def _normalise_twice(local: Any, count: int, ones: Any, scales: Any) -> None:
    """Turn A into 2S = 2 D^-½ A D^-½, the factor in Chebyshev's recurrence."""
    offsets, ends, values = local
    for member in range(count + 1):
        put(ones, member, 1.0)
        put(scales, member, 0.0)
    _add_product(local, count, ones, scales)
    for member in range(count + 1):
        degree = get(scales, member)
        put(scales, member, np.sqrt(2 / degree) if degree > 0 else 0.0)
    for member in range(1, count + 1):
        for edge in range(get(offsets, member), get(offsets, member + 1)):
            put(values, edge, get(values, edge) * get(scales, member) * get(scales, get(ends, edge)))


@inline
def _diffuse(local: Any, count: int, coefficients: Any, wavelet: Any, current: Any, older: Any) -> None:
    """Sum the Chebyshev series by T_(k+1) = 2S T_k − T_(k−1), where `older` holds −T_(k−1)."""
    for member in range(count + 1):
        put(wavelet, member, 0.0)
        put(current, member, 0.0)
        put(older, member, 0.0)
    wavelet[1], current[1] = coefficients[0], 1.0
    for order in range(1, len(coefficients)):
        _add_product(local, count, current, older)
        factor, coefficient = 0.5 if order == 1 else 1.0, get(coefficients, order)
        for member in range(count + 1):
            term = factor * get(older, member)
            put(older, member, -get(current, member))
            put(current, member, term)
            put(wavelet, member, get(wavelet, member) + coefficient * term)


@inline
def _characterise(vectors: Any, count: int, step: float, out: Any, row: int) -> None:
    """The first vector holds the wavelet. The grid is even, so each point's terms are the last point's, rotated."""
    cosines, sines, real, imaginary = vectors
    for member in range(1, count + 1):
        angle = step * get(cosines, member)
        real[member] = cosines[member] = np.cos(angle)
        imaginary[member] = sines[member] = np.sin(angle)
    points = out.shape[1] // 2
    for point in range(points):
        real_sum, imaginary_sum = 0.0, 0.0
        for member in range(1, count + 1):
            x, y = get(real, member), get(imaginary, member)
            real_sum += x
            imaginary_sum += y
            cosine, sine = get(cosines, member), get(sines, member)
            put(real, member, x * cosine - y * sine)
            put(imaginary, member, x * sine + y * cosine)
        out[row, point] = np.rint(real_sum / count * _RESOLUTION) / _RESOLUTION
        out[row, points + point] = np.rint(imaginary_sum / count * _RESOLUTION) / _RESOLUTION


@kernel
def _describe(first: int, last: int, job: Any, places: Any, members: Any, local: Any, vectors: Any) -> None:
    neighbours, edges, nodes, hops, coefficients, step, out = job
    for row in range(first, last):
        count = _gather(neighbours, nodes[row], hops, places, members)
        _induce(edges, places, members, count, local)
        for member in range(1, count + 1):
            put(places, get(members, member), 0)
        _normalise_twice(local, count, vectors[0], vectors[1])
        _diffuse(local, count, coefficients, vectors[0], vectors[1], vectors[2])
        _characterise(vectors, count, step, out, row)
