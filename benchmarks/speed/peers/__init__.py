"""The peers' side of each benchmark, which runs in an environment of its own."""
