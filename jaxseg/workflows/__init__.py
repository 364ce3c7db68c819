"""Loops around training and prediction."""
