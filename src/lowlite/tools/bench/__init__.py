"""`lowlite bench`: latency, start-up time, memory, and where the time goes."""
