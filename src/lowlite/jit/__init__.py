"""Compiling a loaded model for the shapes that it is given, and caching the code."""
