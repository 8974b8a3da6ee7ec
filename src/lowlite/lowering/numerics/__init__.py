"""LiteRT's integer and float arithmetic, which the lowerings of many operators share."""
