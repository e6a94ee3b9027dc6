"""A user's Python module, run in warm and sandboxed workers.

`prepare` copies the module and its neighbours, installs what it declares, and tries an import.
`Workers` then answers requests from that copy. What a request means is up to a service class,
which runs in the worker: see `serve`.
"""

from colony.process.python.pool import Workers, prepare
from colony.process.python.program import Program
from colony.process.python.snapshot import locate
from colony.process.python.worker import WorkerError

__all__ = ["Program", "WorkerError", "Workers", "locate", "prepare"]
