"""One predictor for validation, evaluation, prediction and pseudo-labels."""
