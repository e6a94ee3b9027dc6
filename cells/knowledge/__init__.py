"""`knowledge`: documents and memories, found by their words and their meaning."""

from cells.knowledge.cell import KnowledgeCell

__all__ = ["KnowledgeCell"]
