"""The loop nests, each rendered from its spec."""
