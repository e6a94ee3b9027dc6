"""The `agent` cell type: it holds the threads, and runs the loop of model and tools."""

from cells.agent.cell import AgentCell

__all__ = ["AgentCell"]
