"""The first moments of a child: it marks and confines itself, then becomes the real program.

Doing this in a fresh interpreter keeps Python code out of the gap between fork and exec, where
a lock held by another thread of the daemon would never be released.
"""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which is slow
import errno
import marshal
import os

from colony.process import lineage
from colony.process.sandbox import confine


def main(order_fd: int, report_fd: int) -> None:
    """Each report is a line: a kind, a space and a text. A successful exec closes the pipe."""

    def report(kind: str, text: object) -> None:
        os.write(report_fd, f"{kind} {text}".replace("\n", " ").encode(errors="replace") + b"\n")

    with open(order_fd, "rb") as file:
        parent, run, plan, argv, env = marshal.loads(file.read())
    os.set_inheritable(report_fd, False)
    for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored_by_python, _signal.SIG_DFL)
    lineage.mark(run, restricted=plan is not None)
    try:
        for cause in confine.enter(plan) if plan else ():
            report("waived", cause)
        confine.die_with(parent)
        report("ready", "")
        os.execvpe(argv[0], argv, env)
    except confine.SandboxError as error:
        report("sandbox", error)
    except OSError as error:
        report("errno", error.errno)
    except ValueError:
        report("errno", errno.EINVAL)
    os._exit(127)
