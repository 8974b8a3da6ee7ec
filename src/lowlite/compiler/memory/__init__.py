"""Where each buffer lies."""
