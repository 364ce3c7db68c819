import numpy as np
import pytest
from scipy import ndimage


@pytest.fixture(scope="session")
def scene():
    """Draws a grey machine with a dusty hatch, on rough red ground with stones, and its labels."""

    def draw(shadow=True, ground=(200, 140, 105), width=70):
        generator = np.random.default_rng(0)
        roughness = ndimage.gaussian_filter(generator.normal(size=(150, 200, 1)), 1)
        image, truth = np.exp(0.15 * roughness) * ground, np.zeros((150, 200), np.uint8)
        image[20:28, 180:190] = image[126:134, 170:178] = (120, 115, 110)
        if shadow:
            image[105:140, 30:110] *= (0.5, 0.46, 0.42)
            truth[105:140, 30:110] = 2
        image[:90, :width], truth[:90, :width] = (70, 64, 60), 1
        image[10:30, :width] = (130, 128, 130)
        image[50:65, 20:40] = ground
        return image.clip(0, 255).astype(np.uint8), truth

    return draw
