"""What every command that trains shares: its sweep, and how that is divided among processes."""
