"""Clusters cut into small pieces, so that a rule can weigh each one with its neighbours."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse
from scipy.sparse import csgraph

from jaxseg.clustering.features import Colours, Valid, blur

Chosen = Bool[np.ndarray, " pieces"]
PerPiece = Float[np.ndarray, " pieces"]

_CELLS_PER_SIDE = 48


@dataclass(frozen=True)
class Pieces:
    """Areas are shares of the picture, and lengths are in units of the root of its area."""

    numbers: Int[np.ndarray, " pixels"]
    """The piece of each pixel that has data."""
    areas: PerPiece
    colours: Float[np.ndarray, "pieces bands"]
    """The logarithm of the mean, where a change of exposure or white balance is a shift."""
    textures: PerPiece
    """The typical size of fine detail, relative to brightness."""
    at_frame: Chosen
    pairs: Int[np.ndarray, "2 borders"]
    lengths: Float[np.ndarray, " borders"]
    contrasts: Float[np.ndarray, " borders"]
    """The change in log brightness across each border, over about 1% of the picture."""

    def cut(self, evidence: PerPiece, costs: Float[np.ndarray, " borders"]) -> Chosen:
        """The set with the most evidence times area, less the cost times length of its outline."""
        count = len(self.areas)
        source, sink, every = np.full(count, count), np.full(count, count + 1), np.arange(count)
        gains = evidence * self.areas
        capacities = np.concatenate([gains, -gains, *[costs * self.lengths] * 2]).clip(0)
        starts = np.concatenate([source, every, *self.pairs])
        ends = np.concatenate([every, sink, *self.pairs[::-1]])
        # SciPy's maximum flow takes 32-bit integers.
        capacities = np.rint(capacities * (2**30 / max(capacities.sum(), 1))).astype(np.int32)
        graph = sparse.csr_matrix((capacities, (starts, ends)), shape=(count + 2, count + 2))
        spare = (graph - csgraph.maximum_flow(graph, count, count + 1).flow) > 0
        reached = csgraph.breadth_first_order(spare, count, return_predecessors=False)
        return np.isin(every, reached)

    def groups(self, chosen: Chosen) -> list[Chosen]:
        """The connected parts of `chosen`, from the largest down."""
        inside = self.pairs[:, chosen[self.pairs].all(0)]
        graph = sparse.csr_matrix((np.ones(inside.shape[1]), inside), shape=(len(chosen),) * 2)
        _, group = csgraph.connected_components(graph, directed=False)
        areas = np.bincount(group, self.areas * chosen)
        return [group == number for number in np.argsort(-areas)[: np.count_nonzero(areas)]]

    def grown(self, chosen: Chosen, steps: int) -> Chosen:
        """`chosen` and the pieces up to `steps` borders away."""
        chosen = chosen.copy()
        for _ in range(steps):
            chosen[self.pairs[:, chosen[self.pairs].any(0)]] = True
        return chosen

    def quantile(self, values: PerPiece, chosen: Chosen, share: float = 0.5) -> float:
        """The value below which `share` of the chosen area lies."""
        weights = self.areas[chosen]
        return float(np.quantile(values[chosen], share, weights=weights, method="inverted_cdf"))


def split(clusters: Int[np.ndarray, "height width"], colours: Colours, valid: Valid) -> Pieces:
    """Cuts the clusters along a grid, and measures the pieces and the borders between them."""
    pixels = np.count_nonzero(valid)
    side = pixels**0.5
    # Many clusters make many pieces by themselves, so their cells are larger.
    cell = side / _CELLS_PER_SIDE * max(1, clusters.max() / 32) ** 0.5
    row, column = (np.arange(n) // max(1, round(cell)) for n in valid.shape)
    codes = ((row[:, None] * (column[-1] + 1) + column) * (clusters.max() + 1) + clusters)[valid]
    sizes = np.bincount(codes)
    numbers = (np.cumsum(sizes > 0) - 1)[codes]
    sizes = sizes[sizes > 0]
    picture = np.full(valid.shape, -1, np.int32)
    picture[valid] = numbers

    def means(plane: Float[np.ndarray, "height width"]) -> PerPiece:
        return np.bincount(numbers, plane[valid]) / sizes

    bands = np.stack([means(plane) for plane in cv2.split(colours)], -1)
    black = 0.02 * float(np.average(bands.mean(1), weights=sizes)) + 1e-3
    grey = np.log(colours @ np.full((bands.shape[1], 1), 1 / bands.shape[1], np.float32) + black)
    fine, coarse = (blur(grey, valid, side / n)[..., 0] for n in (800, 250))
    slopes = cv2.magnitude(*(cv2.Sobel(fine, -1, d, 1 - d, scale=side / 800) for d in (0, 1)))
    at_frame = np.zeros(len(sizes), bool)
    pairs, lengths, contrasts = _borders(picture, slopes)
    padded = np.pad(valid, 1).view(np.uint8)
    inner = cv2.erode(padded, np.ones((3, 3), np.uint8))[1:-1, 1:-1] > 0
    at_frame[picture[valid & ~inner]] = True
    return Pieces(
        numbers=numbers,
        areas=sizes / pixels,
        colours=np.log(bands + black),
        textures=means(np.abs(fine - coarse)),
        at_frame=at_frame,
        pairs=pairs,
        lengths=lengths / side,
        contrasts=contrasts,
    )


def _borders(
    picture: Int[np.ndarray, "height width"], slopes: Float[np.ndarray, "height width"]
) -> tuple[
    Int[np.ndarray, "2 borders"], Int[np.ndarray, " borders"], Float[np.ndarray, " borders"]
]:
    """The pairs of pieces that touch, along how many pixels, and the mean slope there."""
    count = int(picture.max()) + 1
    codes, values = [], []
    for here, there in ((np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:])):
        one, other = picture[here], picture[there]
        differs = (one != other) & (one >= 0) & (other >= 0)
        one, other = one[differs].astype(np.int64), other[differs]
        codes.append(np.minimum(one, other) * count + np.maximum(one, other))
        values.append(slopes[here][differs])
    pairs, which = np.unique(np.concatenate(codes), return_inverse=True)
    lengths = np.bincount(which)
    mean_slopes = np.bincount(which, np.concatenate(values)) / lengths
    return np.stack(divmod(pairs, count)), lengths, mean_slopes
