"""Which variables of `.env` the tree reads. It deals in names only, and writes nothing."""

from attrs import frozen

from colony.model.address import Address
from colony.model.json import JsonObject
from colony.model.substitution import env_tokens
from colony.runtime.core.options import Options
from colony.runtime.disk.boot import BootError, find_layout
from colony.storage.env import read_env
from colony.storage.problems import Problem, Problems
from colony.storage.tree import find_nodes, read_config


@frozen
class EnvReport:
    unused: tuple[str, ...]  # set, and read by no token
    missing: dict[str, list[Address]]  # read without a fallback by these nodes, and not set

    def to_json(self) -> JsonObject:
        missing = [{"name": name, "cells": cells} for name, cells in self.missing.items()]
        return {"unused": list(self.unused), "missing": missing}


def env_report(options: Options) -> EnvReport:
    """Blocks. Raises `BootError` if `.env` or a `config.json` cannot be read."""
    layout = find_layout(options)
    faults: list[Problem] = []
    try:
        env = read_env(layout, options.pass_env)
    except Problems as error:
        raise BootError(error.problems) from None
    read: set[str] = set()
    missing: dict[str, list[Address]] = {}
    for address in find_nodes(layout, []):
        try:
            document = read_config(layout.directory(address), layout.config_name(address))
        except Problems as error:
            faults.extend(error.problems)
            continue
        for name, has_fallback in set(env_tokens(document)):
            read.add(name)
            if name not in env and not has_fallback:
                missing.setdefault(name, []).append(address)
    if faults:
        raise BootError(faults)
    return EnvReport(tuple(sorted(env.keys() - read)), dict(sorted(missing.items())))
