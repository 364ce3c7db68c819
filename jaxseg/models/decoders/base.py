"""What decoders have in common."""

from flax import nnx

from jaxseg.models.layers import Key, Maps

Size = tuple[int, int]


class Decoder(nnx.Module):
    """Turns an encoder's feature maps into one map, which the head classifies and enlarges."""

    channels: int
    head_kernel = 1
    align_corners = True
    """How the head enlarges the logits."""
    any_size = False
    """Otherwise images are padded to a multiple of the encoder's last stride."""

    def __call__(self, features: list[Maps], size: Size, key: Key = None) -> Maps:
        """`size` is the height and width of the images that the encoder saw."""
        raise NotImplementedError


def size_of(x: Maps) -> Size:
    return x.shape[1], x.shape[2]
