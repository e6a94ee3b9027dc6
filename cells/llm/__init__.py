"""`llm`: one call to a model's provider for each message."""

from cells.llm.cell import LlmCell

__all__ = ["LlmCell"]
