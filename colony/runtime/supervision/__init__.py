"""Running cells: their instances, restarts and pauses."""
