"""Losses, optimisers, the step and the loop."""

from jaxseg.training.job import train

__all__ = ["train"]
