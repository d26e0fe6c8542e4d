"""QuantLab: recipes, the training loop, checkpoints and reports."""
