"""The second process of a rehearsal. The daemon's side is `colony.runtime.rehearsing`.

It runs the real runtime on a copy of the graph, in which every cell is a `StandIn`. A stand-in
answers from the recording where it can. Otherwise it starts the real cell if its `CellPlan` allows
it, and only then does this process learn that cell's params. No other way leads to a real cell.

The recording shows what the colony did then, which is not always what it would do now. So a turn
that is older than the live graph is first played on an unchanged copy, and that takes its place.
"""
