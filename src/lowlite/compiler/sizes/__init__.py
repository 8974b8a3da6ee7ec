"""Sizes that only a run reveals: arrays get a fixed capacity, and lengths become scalars."""
