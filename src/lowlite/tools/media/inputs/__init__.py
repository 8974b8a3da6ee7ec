"""From images, sound and NumPy files to a model's inputs."""
