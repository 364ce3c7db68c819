"""Convolution, resizing and pooling: the only code that knows which back end it is on."""
