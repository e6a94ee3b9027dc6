"""replace_nodes without a template: set params and `cell` keys in place.

The id and cell.db stay. Each value replaces the old one whole. `null` takes away a key of `cell`,
or a declaration of a hive.
"""

from colony.model.faults import pointer_to
from colony.model.json import JsonObject
from colony.model.node import Node
from colony.mutation.blueprint import block, with_params
from colony.mutation.configs import read_config
from colony.mutation.draft import Draft
from colony.mutation.findings import Stage

_BOUNDARY = ("ports", "contract", "required_drains")


def retune(draft: Draft, node: Node, params: JsonObject, cell: JsonObject) -> None:
    document = with_params(node.config.document, params)
    if cell:
        keys = block(document, "cell") | cell
        kept = {key: value for key, value in keys.items() if value is not None or key not in cell}
        document = document | {"cell": kept}
    if node.is_hive and params:
        for key in params:
            if key not in _BOUNDARY:
                message = (
                    f"a hive takes {', '.join(_BOUNDARY)}. Edges go in add_edges. "
                    "To retune a cell inside it, match that cell."
                )
                place = pointer_to("with/params", key)
                draft.refuse(Stage.POST_STATE_ADDRESSES, "schema", place, message)
        document["params"] = {k: v for k, v in document["params"].items() if v is not None}
    draft.reconfigure(node, read_config(draft, node.address, node.id, document))
