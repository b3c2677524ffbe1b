"""From the bytes of a file to named columns in order: one reader for each format."""
