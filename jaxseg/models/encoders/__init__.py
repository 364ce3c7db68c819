"""Encoders: each turns images into feature maps. `catalogue.py` names them."""
