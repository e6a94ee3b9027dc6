"""What `Cell.handle` is given."""

from attrs import define

from colony.model.json import JsonObject
from colony.model.message import Message


@define(eq=False)
class Delivery:
    """One message in a cell's hands. Other cells share `body` and the headers: change none."""

    message: Message
    body: JsonObject  # loaded, with every pointer expanded
    repeated: bool = False  # an earlier run may have begun on it
    resumed: bool = False  # back from `CellContext.park`
