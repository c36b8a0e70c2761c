"""The kinds of cluster that the suite can start and break."""
