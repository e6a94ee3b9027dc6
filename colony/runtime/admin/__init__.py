"""What operators and cells ask of the colony itself: queries, backups and retention."""
