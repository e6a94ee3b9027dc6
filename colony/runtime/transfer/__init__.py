"""The `transfer` slot, which the runtime answers for any cell that has a `cell.db`."""
