"""Language models: `.litertlm` bundles, and generating text from them."""
