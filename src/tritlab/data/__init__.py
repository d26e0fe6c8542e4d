"""Reading image sets and tables. Nothing here imports torch."""
