"""Running `checks.py`, and scoring live turns with it."""
