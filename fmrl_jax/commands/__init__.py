"""The commands. Each reads flags and files, calls a recipe, and writes a folder and a page."""
