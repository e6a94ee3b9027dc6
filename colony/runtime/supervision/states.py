"""The life of one cell, as its supervisor sees it.

A colony may have ten thousand cells and mail for three of them, so the usual state is `asleep`: no
task, thread, process or open database. Mail wakes the cell. An instance is then built and `run`,
and takes mail only once it has said that it is ready.

An instance ends in one of two ways. It *stops*, because it was idle, its node changed, or another
cell needs its descriptors. Or it meets a *fault*. A fault of the machine, such as a full disk, is
waited out for as long as it lasts. A fault of the cell is a crash, and is counted. Both wait before
the next start, because an immediate restart would meet the same fault and spin.

A cell that has crashed too often, or has been switched off, will not run. Its mail must still end
somewhere, so it wakes into `rejecting` and turns that mail into dead letters.

A mutation does not wait for a busy instance. It *retires* it: the cell counts as stopped, while the
old instance finishes the messages in its hands and takes no more.

Pauses and holds are not states. They only decide whether an instance is given its next message, and
they outlast any number of instances.
"""

from typing import Literal, TypeAlias

CellState: TypeAlias = Literal["asleep", "starting", "awake", "backing_off", "rejecting"]
CellEvent: TypeAlias = Literal["wake", "ready", "fault", "retry", "reject", "stop"]

TRANSITIONS: dict[CellState, dict[CellEvent, CellState]] = {
    "asleep": {"wake": "starting"},
    "starting": {"ready": "awake", "fault": "backing_off", "reject": "rejecting", "stop": "asleep"},
    "awake": {"fault": "backing_off", "stop": "asleep"},
    "backing_off": {"retry": "starting", "stop": "asleep"},
    "rejecting": {"stop": "asleep"},
}
