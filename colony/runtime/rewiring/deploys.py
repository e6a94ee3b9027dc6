"""Deploying a bundle to a running colony, and exporting one from it.

A deploy is the mutation `bundle.mutation()`, so the gate, the log and undo treat it like any other.
"""

import re
from collections.abc import Mapping

import trio
from attrs import evolve, frozen

from colony.model.address import Address
from colony.model.bundle import MAIN, Bundle
from colony.model.faults import Faults, parse_object
from colony.model.json import JsonObject
from colony.model.lines import line_of
from colony.model.script_file import inline_script
from colony.model.template import CONFIG
from colony.model.violation import Violation
from colony.mutation.blueprint import block
from colony.mutation.deploy.export import Export, export
from colony.mutation.deploy.source import config_path, place
from colony.mutation.names import lineage
from colony.mutation.plan import Refusal
from colony.runtime.rewiring.rewirer import OPERATOR, Rewirer
from colony.runtime.rewiring.verdicts import Origin, Verdict

MAX_FAULTS = 100

_NODE = re.compile(rf"(/[^:]*?)(?:/?{re.escape(CONFIG)})?: (.*)", re.S)
_LINE = re.compile(r"line (\d+)(?:, column \d+)?: ")
_CODE = re.compile(r"(?:[\w.]+: )?([^\s:]+):(\d+): (.*)", re.S)
_TOKEN = re.compile(r"\$\{[^}'\s]*\}?")


@frozen
class Deploys:
    _rewirer: Rewirer

    async def deploy(
        self,
        bundle: Bundle,
        origin: Origin = OPERATOR,
        *,
        prune: bool = False,
        proposal: JsonObject | None = None,
        served: bool = False,
    ) -> Verdict:
        """Its outcome may also be `unchanged`. `served` notes that this is `serve`'s own folder."""
        document = bundle.mutation(prune=prune) | ({"proposal": proposal} if proposal else {})
        document["deploy"] |= {"served": True} if served else {}
        verdict = await self._rewirer.submit(document, origin, bundle.contents())
        return await located(verdict, bundle.files)

    async def plan(
        self, bundle: Bundle, origin: Origin = OPERATOR, *, prune: bool = False, replay: int = 0
    ) -> Verdict:
        """Nothing is stored, and no code is imported."""
        with self._rewirer.planning.lending(bundle.contents()):
            verdict = await self._rewirer.preview(bundle.mutation(prune=prune), replay, origin)
        return await located(verdict, bundle.files)

    async def export(self) -> Export | Refusal:
        return await self._rewirer.reading(export)


async def located(verdict: Verdict, files: Mapping[str, bytes]) -> Verdict:
    """A refusal, with each of its first faults at its file and line in the project."""
    outcome = verdict.document.get("mutation", {})
    if verdict.outcome != "rejected" or not outcome.get("violations"):
        return verdict
    return await trio.to_thread.run_sync(_located, outcome, files)


def _located(outcome: JsonObject, files: Mapping[str, bytes]) -> Verdict:
    lines, listed = [], []
    for given in outcome["violations"][:MAX_FAULTS]:
        fault, file, line = _locate(Violation(**given), files)
        where = "" if file is None else f"{file}:{line}: " if line else f"{file}: "
        lines.append(f"{where}{fault.message}")
        listed.append(given | {"message": fault.message, "file": file, "line": line})
    if more := len(outcome["violations"]) - len(listed):
        lines.append(f"and {more} more")
    return Verdict.of("mutation", outcome | {"details": "\n".join(lines), "violations": listed})


def _locate(
    fault: Violation, files: Mapping[str, bytes]
) -> tuple[Violation, str | None, int | None]:
    escaped = fault.pointer.removeprefix(place("")).partition("/")[0]
    file, message = escaped.replace("~1", "/").replace("~0", "~") or None, fault.message
    if about := _NODE.fullmatch(message):
        address = Address(about[1])
        configs = (path for path in map(config_path, lineage(address)) if path in files)
        file = next(configs, file)  # A node that grew from a ref has none of its own.
        if file == config_path(address):
            message = about[2]
            code = _CODE.fullmatch(message)
            if code and (path := MAIN + address.resolve(code[1])) in files:
                return evolve(fault, message=code[3]), path, int(code[2])
            name = _holder(files[file], message.partition(": ")[0])
            token = _TOKEN.search(message)
            if name and (path := MAIN + address.resolve(name)) in files:
                before, found, _ = files[path].partition(token[0].encode() if token else b"\0")
                fault = evolve(fault, message=message.partition(": ")[2])
                return fault, path, before.count(b"\n") + 1 if found else None
            if (path := MAIN + address.resolve(message.partition(": ")[0])) in files:
                file, message = path, message.partition(": ")[2]
    line = None
    if numbered := _LINE.match(message):
        line, message = int(numbered[1]), message[numbered.end() :]
    elif file and file in files and file.endswith(".json"):
        key = "cell.type" if fault.code == "unknown_cell_type" else message.partition(": ")[0]
        line = line_of(files[file], key) or line_of(files[file], f"params.{key}")
        line = line if " " not in key else None
    return evolve(fault, message=message), file, line


def _holder(config: bytes, key: str) -> str | None:
    """The file, such as a prompt, whose text stands for this param."""
    try:
        written = parse_object(config)
        named = block(inline_script(written, str.encode), "params")
    except Faults:
        return None
    param = key.removeprefix("params.")
    return None if param in block(written, "params") else named.get(param)
