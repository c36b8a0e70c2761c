"""One member of a cluster: its groups, peers and leases."""
