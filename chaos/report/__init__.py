"""The outcome of a run, as data, as text and as a page."""
