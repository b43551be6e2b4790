"""When a job runs (queues) and where (placements)."""
