"""Finding bad masks with out-of-fold predictions, and replacing them with a model's."""

from jaxseg.workflows.cleaning.steps import Cleaning, clean

__all__ = ["Cleaning", "clean"]
