"""The demo's agent. It is a script that stands in for a model, with one bad habit."""

import re
from dataclasses import dataclass
from typing import Any

from mendloop import Harness

_AGAINST_REPEATING = re.compile(r"(never|do not|don't)\b.*\bcharge_card\b.*\b(again|twice)", re.I)


@dataclass(frozen=True, slots=True)
class Visit:
    charges: int
    # It had read a rule against charging twice.
    warned: bool


class SimulatedAgent:
    def __init__(self, harness: Harness) -> None:
        self.harness = harness
        self._ledger: list[str] = []

    async def take_payment(self, session_id: str, order_id: str) -> Visit:
        async with self.harness.turn(session_id) as turn:
            turn.user(f"Please take the payment for {order_id}.")
            found = await self.harness.task_tools.call("harness_rules_search", {"query": "charge"})
            warned = any(_AGAINST_REPEATING.search(rule["rule"]) for rule in found.get("rules", ()))
            charge = turn.call(self.charge_card, order_id=order_id, amount=49.0)
            if charge["receipt"] is None and warned:
                turn.call(self.get_charge_status, order_id=order_id)
            elif charge["receipt"] is None:
                turn.call(self.charge_card, order_id=order_id, amount=49.0)
            turn.reply(f"The payment for {order_id} has gone through.")
        return Visit(self._ledger.count(order_id), warned)

    def charge_card(self, order_id: str, amount: float) -> dict[str, Any]:
        """The receipt is slow: it is never ready when the charge returns."""
        self._ledger.append(order_id)
        return {"charge_id": f"ch_{len(self._ledger)}", "amount": amount, "receipt": None}

    def get_charge_status(self, order_id: str) -> dict[str, Any]:
        return {"order_id": order_id, "paid": order_id in self._ledger}
