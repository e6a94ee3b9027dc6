"""Run with: pytest. Tools and checks are plain functions, so this needs no colony."""

import pytest
from checks import looks_before_it_pays
from main.orders.orders import order, refund

from colony.sdk import Call, Context, Turn


def test_order_says_where_it_is():
    assert order("A7")["state"] == "shipped"


def test_refund_is_at_most_what_was_paid():
    assert refund("B2", 12.5, Context()) == "Refunded 12.50 euros for order B2."
    with pytest.raises(ValueError, match="at most 12"):
        refund("B2", 13, Context())


def test_a_refund_without_a_look_fails_the_check():
    assert looks_before_it_pays(Turn(calls=[Call("order"), Call("refund")])) is True
    assert looks_before_it_pays(Turn(calls=[Call("refund")])) is False
