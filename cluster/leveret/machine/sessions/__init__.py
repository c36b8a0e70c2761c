"""Sessions: `registry` keeps them, and each other file is one thing that they do."""
