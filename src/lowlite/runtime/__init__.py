"""Running models: loading and caching code, holding state, and the interfaces that users call."""
