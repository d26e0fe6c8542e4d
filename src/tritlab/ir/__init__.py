"""A program's operations, their validation and file, and the NumPy reference that defines their meaning."""
