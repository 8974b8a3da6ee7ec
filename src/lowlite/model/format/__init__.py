"""The `.tflite` file format: its schema, and reading and writing it."""
