"""`tritlab search`: learn a network's widths, layers and precisions under a device's budgets."""
