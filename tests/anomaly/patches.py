from flax import nnx


class Patches(nnx.Module):
    """Stands in for DINOv2: the mean colour of each patch."""

    strides = (4,)

    def __call__(self, images):
        batch, height, width, bands = images.shape
        return [images.reshape(batch, height // 4, 4, width // 4, 4, bands).mean((2, 4))]
