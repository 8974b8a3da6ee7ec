"""Between what users have and what a model has: images, sound, labels and drawings."""
