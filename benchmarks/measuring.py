"""What the benchmarks share: a process's use of the machine, and a figure against its target."""

import logging
import os
import statistics
import time
from pathlib import Path

import structlog


def quiet_logs():
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def exact_cpu_seconds(pid):
    return time.clock_gettime(~pid << 3 | 2)  # the id that clock_getcpuclockid(3) gives on Linux


def reset_peak(pid):
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def peak_mb(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].partition("kB")[0] or 0) * 1024 / 1e6


def resident_mb(pid):
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def judge(name, values, *, at_least=None, at_most=None):
    """Print the median of `values` with their spread, and return whether it meets the target."""
    median = statistics.median(values)
    met = median <= at_most if at_least is None else median >= at_least
    spread = f" ({min(values):,.2f} to {max(values):,.2f})" if len(values) > 1 else ""
    target = f"at most {at_most}" if at_least is None else f"at least {at_least}"
    print(f"{name}: {median:,.2f}{spread}; {target}: {'met' if met else 'MISSED'}")
    return met
