"""Times the DDP hook on rate-limited network namespaces, to check the simulator."""
