"""Ground, object and shadow, with no help from the user.

The ground is the dominant colour, a shadow is that colour but darker, and the rest is the object.
Each piece of a cluster gives evidence from -1 to 1, and a graph cut weighs it against the length
of the outline, which is cheap along edges. Colours are logarithms relative to the ground's, and
lengths are relative to the picture, so exposure, white balance and resolution matter little.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from jaxseg.clustering.features import Colours, Valid
from jaxseg.clustering.pieces import Chosen, PerPiece, Pieces, split

GROUND, OBJECT, SHADOW = range(3)

_TINT_WEIGHT = 6
"""Slope and shading change brightness far more than tint, so a change of tint counts for more."""
_ALIKE = 0.1
"""The distance within which two colours are alike: about a tenth in brightness."""
_DISTINCT = 0.3
"""The least distance from the ground's colour at which anything can be the object."""
_SHADE = np.log(2 / 3)
"""A shadow has under this much of the ground's brightness: 40% of its light, before gamma."""
_SMALLEST_SHADOW = 0.01
"""As a share of the picture. Smaller ones belong to stones, and count as ground."""
_OUTLINE_COST = 0.03
_JURY = 1000


@dataclass(frozen=True)
class _Scene:
    pieces: Pieces
    light: PerPiece
    """Log brightness, less the ground's."""
    tint: Float[np.ndarray, "pieces bands"]
    """What is left of the log colour, less the ground's."""
    ground_tint: Float[np.ndarray, " bands"]
    jury: Int[np.ndarray, " jury"]
    """Pieces drawn by area, which stand for the picture when colours are counted."""
    alike: Float[np.ndarray, "pieces jury"]
    costs: Float[np.ndarray, " borders"]

    @property
    def hue(self) -> Float[np.ndarray, " bands"]:
        """The way from grey to the ground's colour: of length 1, or less if the ground is grey."""
        return self.ground_tint / max(float(np.linalg.norm(self.ground_tint)), _DISTINCT)

    def select(self, *evidence: PerPiece) -> list[Chosen]:
        """The regions where all of `evidence` holds, from the largest down."""
        return self.pieces.groups(self.pieces.cut(np.min(evidence, 0).clip(-1, 1), self.costs))

    def is_large(self, region: Chosen) -> bool:
        return bool(self.pieces.areas[region].sum() >= _SMALLEST_SHADOW)


def find_roles(
    clusters: Int[np.ndarray, "height width"], colours: Colours, valid: Valid
) -> Int[np.ndarray, "height width"]:
    """`GROUND`, `OBJECT` or `SHADOW` for each pixel."""
    scene = _measure(split(clusters, colours, valid))
    shadow = _find_shadow(scene)
    of_piece = np.select([shadow, _find_object(scene, shadow)], [SHADOW, OBJECT], GROUND)
    roles = np.zeros(valid.shape, np.uint8)
    roles[valid] = of_piece[scene.pieces.numbers]
    return roles


def _measure(pieces: Pieces) -> _Scene:
    light = pieces.colours.mean(1, keepdims=True)
    tint = (pieces.colours - light) * (_TINT_WEIGHT / pieces.colours.shape[1] ** 0.5)
    looks = np.hstack([light, tint])
    jury = np.searchsorted(np.cumsum(pieces.areas), (np.arange(_JURY) + 0.5) / _JURY)
    alike = _likeness(looks, jury)
    # Bright, strong colours dominate: lit ground outvotes a larger shadow or a grey machine.
    values = np.exp(pieces.colours[jury])
    votes = alike[jury] ** 0.25 @ (2 * values.max(1) - values.min(1))
    # But a colour that hardly reaches the edge of the picture is no ground.
    at_frame = np.average(alike, 0, pieces.areas * pieces.at_frame)
    ground = np.average(looks[jury], 0, alike[jury[np.argmax(votes * at_frame.clip(0.005, 0.05))]])
    edges = (
        pieces.contrasts**2 + np.sum((tint[pieces.pairs[0]] - tint[pieces.pairs[1]]) ** 2, 1) / 4
    )
    costs = _OUTLINE_COST * (0.2 + 0.8 / (1 + edges / _DISTINCT**2))
    # Other bands than red, green and blue are scaled one by one, so they have no grey and no hue.
    ground_tint = ground[1:] * (tint.shape[1] == 3)
    light, tint = light[:, 0] - ground[0], tint - ground[1:]
    return _Scene(pieces, light, tint, ground_tint, jury, alike, costs)


def _likeness(
    looks: Float[np.ndarray, "pieces features"], jury: Int[np.ndarray, " jury"]
) -> Float[np.ndarray, "pieces jury"]:
    looks = (looks / _ALIKE).astype(np.float32)
    halves = (looks**2).sum(1) / 2
    return np.exp((looks @ looks[jury].T - halves[:, None] - halves[jury]).clip(-30, 0))


def _find_shadow(scene: _Scene) -> Chosen:
    """Large, dark regions of the ground's hue that are as rough as the ground and lie on it."""
    pieces, light = scene.pieces, scene.light
    # Lit only by the sky and the ground around it, a shadow may be deeper in colour, never greyer.
    deeper = np.clip(scene.tint @ scene.hue, 0, -light.clip(max=0))
    stray = np.linalg.norm(scene.tint - deeper[:, None] * scene.hue, axis=1) - deeper / 2
    # On ground with no hue, the sky may tint it any way.
    stray -= 0.5 * (1 - np.linalg.norm(scene.hue)) * -light.clip(-1, 0)
    lit = np.hypot(light, np.linalg.norm(scene.tint, axis=1)) < 1.5 * _DISTINCT
    shadow = np.zeros_like(lit)
    candidates = scene.select((_SHADE - light) / 0.15, 1 - 2 * stray / _DISTINCT)
    for candidate in filter(scene.is_large, candidates):
        regions, depth = _one_shade(scene, candidate)
        for region in regions:
            around = pieces.grown(region, 2) & ~region
            on_ground = pieces.areas[around & (depth < 0.6) & (stray < _DISTINCT)].sum()
            # A dusty part of the object can have the same colour, but it is smooth, or it is
            # mostly surrounded by more of the object. A deeper colour leaves less doubt.
            needed = 0.55 - 0.4 * min(pieces.quantile(deeper, region), 0.5)
            here, there = (pieces.quantile(pieces.textures, part, 0.25) for part in (region, lit))
            if on_ground > needed * pieces.areas[around].sum() and here >= 0.55 * there - 1e-4:
                shadow |= region
    return shadow


def _one_shade(scene: _Scene, candidate: Chosen) -> tuple[list[Chosen], PerPiece]:
    """Redraws `candidate` around its commonest colour, to part it from an object that it touches.
    Also returns each piece's depth: 0 in the light and 1 in full shade."""
    inside = (candidate & (scene.light < _SHADE))[scene.jury]
    if not inside.any():
        return [], scene.light
    members = scene.jury[inside]
    weights = scene.alike[members[np.argmax(scene.alike[members] @ inside)]] * inside
    light, tint = (np.average(x[scene.jury], 0, weights) for x in (scene.light, scene.tint))
    depth = scene.light / light
    stray = np.linalg.norm(scene.tint - depth.clip(0, 1.3)[:, None] * tint, axis=1)
    too_dark = light + np.log(0.55) - scene.light
    regions = scene.select((depth - 0.5) / 0.2, 1 - 2 * stray / _DISTINCT, -too_dark / 0.15)
    return [r for r in regions if scene.is_large(r) and (r & candidate).any()], depth


def _find_object(scene: _Scene, shadow: Chosen) -> Chosen:
    """Starts from what differs most from the ground, then learns the looks of both from the
    picture: a grey or a brown that also turns up far from the object is rock or soil."""
    pieces, jury = scene.pieces, scene.jury
    distance = _distance_from_ground(scene)
    threshold = typical = _DISTINCT
    for _ in range(10):
        far = (distance > threshold) & ~shadow
        if not far.any():
            return far
        typical = pieces.quantile(distance, far)
        usual = pieces.quantile(distance, distance <= max(threshold, distance.min()))
        threshold = max(_DISTINCT, (typical + usual) / 2)
    prior = (distance - threshold) / max(typical - threshold, _ALIKE)
    alike = scene.alike * _likeness(0.2 * np.log(pieces.textures + 0.003)[:, None], jury)

    def learn(strictness: float) -> Chosen:
        found = _largest(scene, np.where(shadow, -1, prior - strictness))
        for _ in range(3):
            elsewhere = ~pieces.grown(found, 6) & ~shadow
            odds = np.log((alike @ found[jury] + 0.5) / (alike @ elsewhere[jury] + 0.5))
            evidence = prior.clip(-1, 1) / 2 + odds.clip(-3, 3) / 4
            found = _largest(scene, np.where(shadow, -1, evidence))
        return found

    # Too lax a start takes in dark soil, and too strict a one misses parts of the object. Either
    # way the outline comes out long and does not follow edges. Cutting off a limb shortens it
    # too, so a stricter start has to do clearly better.
    best = learn(0)
    for found in map(learn, (0.5, 1, 1.5)):
        if _raggedness(scene, found) < 0.85 * _raggedness(scene, best):
            best = found
    return best


def _raggedness(scene: _Scene, region: Chosen) -> float:
    """The outline's cost for the area that it parts, times its cost for its length."""
    pieces = scene.pieces
    outline = region[pieces.pairs[0]] != region[pieces.pairs[1]]
    if not outline.any():
        return np.inf
    area, lengths = pieces.areas[region].sum(), pieces.lengths[outline]
    cost = scene.costs[outline] @ lengths
    return cost / (area * (1 - area)) * cost / lengths.sum()


def _distance_from_ground(scene: _Scene) -> PerPiece:
    """Where the ground has a colour, a brighter patch of that colour is only ground in the sun."""
    brighter = scene.light.clip(0)
    deeper = np.clip(scene.tint @ scene.hue, 0, 2 * brighter)
    excuse = min(0.7, float(np.linalg.norm(scene.ground_tint)))
    tint = scene.tint - excuse * deeper[:, None] * scene.hue
    return np.hypot(scene.light - excuse * brighter, np.linalg.norm(tint, axis=1))


def _largest(scene: _Scene, evidence: PerPiece) -> Chosen:
    """The largest region that the evidence supports, and any that is at least a quarter of it."""
    regions = scene.select(evidence)
    areas = [scene.pieces.areas[region].sum() for region in regions]
    found = np.zeros(len(evidence), bool)
    for region, area in zip(regions, areas, strict=True):
        found |= region & (area >= areas[0] / 4)
    return found
