"""Convolution, resizing and pooling: the only code that knows which back end it is on.

Images are NHWC and kernels HWIO. Each function computes what PyTorch does, in the image's dtype.
"""

from jaxseg.ops.activation import silu
from jaxseg.ops.allocator import keep_freed_memory
from jaxseg.ops.attention import attend
from jaxseg.ops.backend import compiler_options
from jaxseg.ops.convolution import conv, conv_transpose, upsample_conv
from jaxseg.ops.normalization import batch_norm
from jaxseg.ops.pooling import avg_pool, max_pool
from jaxseg.ops.resizing import resize

__all__ = [
    "attend",
    "avg_pool",
    "batch_norm",
    "compiler_options",
    "conv",
    "conv_transpose",
    "keep_freed_memory",
    "max_pool",
    "resize",
    "silu",
    "upsample_conv",
]
