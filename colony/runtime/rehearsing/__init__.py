"""The live colony's side of a rehearsal. The second process is `colony.rehearsal`."""
