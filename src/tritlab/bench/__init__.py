"""Timing a program, and the same topology in its peers."""
