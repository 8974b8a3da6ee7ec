"""The work behind the commands. Each tool returns a report, and prints nothing."""
