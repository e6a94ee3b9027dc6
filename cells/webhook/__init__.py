"""The `webhook` cell type: a signed request from an outside service starts a trace."""

from cells.webhook.cell import WebhookCell

__all__ = ["WebhookCell"]
