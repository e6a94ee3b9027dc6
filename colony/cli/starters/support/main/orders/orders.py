"""The agent's tools. A function's signature and docstring are all that the model sees of it."""

from colony.sdk import Context, tool

# Put your shop's API in place of this. A secret for it goes into the cell's `env` param.
# `ctx.context["user_id"]` says who is asking, so that you can show them only their own orders.
ORDERS = {"A7": ("helmet", 59.0, "shipped"), "B2": ("bell", 12.5, "delivered")}


@tool(read_only=True)
def order(id: str) -> dict[str, str | float]:
    """Look an order up.

    Args:
        id: The number on the receipt, such as A7.
    """
    if id not in ORDERS:
        raise ValueError(f"there is no order {id}")  # The model is told, and can ask again.
    item, paid, state = ORDERS[id]
    return {"id": id, "item": item, "paid": paid, "state": state}


@tool(approval=True)
def refund(id: str, amount: float, ctx: Context) -> str:
    """Pay money back for an order.

    Args:
        id: The number on the receipt.
        amount: In euros, at most what was paid.
    """
    paid = float(order(id)["paid"])
    if not 0 < amount <= paid:
        raise ValueError(f"the amount must be above 0 and at most {paid:.2f}")
    # Call your payment provider here, and give it this key.
    print(f"refund of {amount:.2f} for {id}, key {ctx.idempotency_key}")
    return f"Refunded {amount:.2f} euros for order {id}."
