"""The HTTP front end: the management API, the web console and the metrics."""
