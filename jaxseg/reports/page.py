"""Self-contained HTML pages. Templates extend base.html, and everything in them is escaped."""

import base64
import io
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from etils import epath
from jaxtyping import UInt8
from PIL import Image

from jaxseg.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PICTURE_SIDE = 640


def write_page(path: epath.PathLike, template: str, **values: Any) -> None:
    """Renders `template`. The filters `photo`, `picture` and `figure` give an `<img>` its src."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxseg.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"photo": _photo, "picture": _picture, "figure": _figure}
    page = environment.get_template(template).render(values)
    # A file name need not be valid Unicode.
    write_atomically(path, page.encode(errors="replace"))


def new_figure(width: float = 5.0, height: float = 3.2) -> "Figure":
    """A figure that touches none of pyplot's global state. Sizes are in inches."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), dpi=110, layout="constrained")


def _photo(pixels: UInt8[np.ndarray, "height width 3"]) -> str:
    return _embed(pixels, "jpeg", Image.Resampling.BILINEAR)


def _picture(pixels: UInt8[np.ndarray, "height width channels"]) -> str:
    """For flat colours, such as masks, which JPEG and blending would smear."""
    return _embed(pixels, "png", Image.Resampling.NEAREST)


def _embed(pixels: np.ndarray, kind: str, resampling: Image.Resampling) -> str:
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((PICTURE_SIDE, PICTURE_SIDE), resampling, reducing_gap=None)
    image.save(buffer, kind, quality=85)
    return _address(kind, buffer)


def _figure(figure: "Figure") -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return _address("png", buffer)


def _address(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
