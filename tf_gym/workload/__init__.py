"""Job records and their generators."""
