import colorsys

import numpy as np
from scipy import ndimage

from jaxseg.clustering import features

COLOURS = np.random.default_rng(0).random((20, 30, 3), np.float32)
VALID = np.ones((20, 30), bool)


def test_hsv_matches_colorsys():
    hue, saturation, value = np.array([colorsys.rgb_to_hsv(*c) for c in COLOURS[0]]).T
    x, y, brightness = (plane[0] for plane in features.to_space(COLOURS, "hsv"))
    np.testing.assert_allclose(x + 1j * y, saturation * np.exp(2j * np.pi * hue), atol=1e-4)
    np.testing.assert_allclose(brightness, value)


def test_hsi_matches_the_textbook_formula():
    r, g, b = np.moveaxis(COLOURS.astype(float), -1, 0)
    angle = np.arccos((2 * r - g - b) / 2 / np.sqrt((r - g) ** 2 + (r - b) * (g - b)))
    hue, saturation = np.where(b > g, -angle, angle), 1 - 3 * COLOURS.min(-1) / (r + g + b)
    x, y, intensity = features.to_space(COLOURS, "hsi")
    np.testing.assert_allclose(x + 1j * y, saturation * np.exp(1j * hue), atol=1e-4)
    np.testing.assert_allclose(intensity, (r + g + b) / 3, atol=1e-6)


def test_reds_on_either_side_of_zero_are_neighbours():
    reds = np.float32([[[0.8, 0.21, 0.2], [0.8, 0.2, 0.21]]])
    for space in ("hsv", "hsi"):
        one, other = features.to_points(reds, np.ones((1, 2), bool), space, 0)
        assert np.linalg.norm(one - other) < 0.03


def test_the_stretch_decorrelates():
    correlated = 0.8 * COLOURS[..., :1] + 0.2 * COLOURS
    stretched = features.stretch(correlated, VALID).reshape(-1, 3)
    np.testing.assert_allclose(np.cov(stretched.T) * 36, np.eye(3), atol=0.01)
    assert (features.stretch(np.zeros_like(COLOURS), VALID) == 0.5).all()


def test_blur_matches_scipy_and_ignores_no_data():
    expected = ndimage.gaussian_filter(COLOURS, (2, 2, 0), mode="mirror")
    np.testing.assert_allclose(features.blur(COLOURS, VALID, 2), expected, atol=1e-4)
    valid = COLOURS[..., 0] > 0.3
    blurred = features.blur(np.float32(valid[..., None] * 0.7), valid, 2)
    np.testing.assert_allclose(blurred[valid], 0.7, atol=1e-5)


def test_position_is_weighted_and_keeps_the_aspect():
    points = features.to_points(COLOURS, VALID, "rgb", 3)
    np.testing.assert_allclose(points[-1], [*COLOURS[-1, -1], 2.9, 1.9], rtol=1e-6)
