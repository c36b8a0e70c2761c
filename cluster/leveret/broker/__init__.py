"""What every front end calls."""
