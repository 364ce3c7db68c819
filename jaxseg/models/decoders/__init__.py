"""Decoders: each turns feature maps into one map. `catalogue.py` names them."""
