"""What the tools of a workshop do. The cell and HTTP get their answers from the same code.

Whoever reads a result may have been steered by a customer, and may tell that customer anything. So
each result is searched for every secret of the colony, and only then cut to size.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from itertools import islice

import attrs
import trio
from attrs import evolve, frozen

from colony.cell import CellError, Invalid, structure, suggestion
from colony.model.address import ROOT
from colony.model.bundle import CHECKS
from colony.model.json import Json, JsonObject
from colony.model.message import Role
from colony.model.node import FILES_DIGEST, Node
from colony.model.redaction import REDACTED, redact_as, secrets_in
from colony.model.substitution import env_tokens
from colony.model.topology import Topology
from colony.mutation.blueprint import block
from colony.mutation.inverse import is_secret
from colony.mutation.plan import Refusal
from colony.runtime.admin.conversations import Conversations
from colony.runtime.admin.queries import DEAD_LETTERS, Queries
from colony.runtime.admin.query_params import from_json
from colony.runtime.core.faults import Conflict, NotFound
from colony.runtime.core.secrets import hidden_params
from colony.runtime.core.services import Services
from colony.runtime.delivery.dispatcher import Dispatcher
from colony.runtime.disk.past import StoredPast
from colony.runtime.rehearsing.rehearsals import Rehearsals
from colony.runtime.rewiring import verdicts
from colony.runtime.rewiring.rewirer import Rewirer
from colony.runtime.rewiring.verdicts import Origin
from colony.runtime.scoring.scorer import Scorer
from colony.runtime.supervision.cell_context import WorkshopUser
from colony.storage.env import read_env
from colony.storage.journal import JournalUnavailable
from colony.storage.problems import Problems
from colony.storage.reading import TooCostly
from colony.storage.turn_search import ANY_ERROR, Search
from colony.toolkit.workshop import TOOLS, Change, Graph, Latest, Propose, Rehearse, Source

# What is read goes into a model's context.
MAX_TEXT = 2000
MAX_SOURCE = 100_000
EXAMPLES = 3
FAILING_SCORE = 0.5

_CODE = (".py", ".js", ".mjs", ".sh")
_SPECS = {spec.verb: spec for spec in TOOLS}
_SHORTEST_UNLIKE_A_WORD = 8
_OF_A_TURN = ("id", "agent", "graph_version", "text", "calls", "answer", "error_code", "scores")


@frozen
class Workshop:
    _services: Services
    _dispatcher: Dispatcher
    _queries: Queries
    _conversations: Conversations
    _scorer: Scorer
    _rewirer: Rewirer
    _rehearsals: Rehearsals

    async def use(self, tool: str, arguments: JsonObject, origin: Origin) -> JsonObject:
        """Raises `NotFound` for an unknown tool, and `Invalid` for what the caller can mend."""
        if tool not in _SPECS:
            raise NotFound(f"a workshop has no such tool. It has {', '.join(_SPECS)}")
        request: object = structure(_SPECS[tool].requests[0], arguments)
        origin = evolve(origin, workshop=origin.workshop or "supervised")
        # Asked first, so that nothing is done whose result could not be shown.
        secrets = await trio.to_thread.run_sync(self._secrets, self._dispatcher.topology)
        result = await getattr(self, f"_{tool}")(request, origin)
        longest = MAX_SOURCE if tool == "source" else MAX_TEXT

        def clean(text: str) -> str:
            text = redact_as(text, secrets)
            return text if len(text) <= longest else f"{text[:longest]}… (cut)"

        cleaned: JsonObject = await trio.to_thread.run_sync(_map_texts, clean, result)
        return cleaned

    async def use_for_cell(
        self, tool: str, arguments: JsonObject, user: WorkshopUser
    ) -> JsonObject:
        origin = Origin(
            role=Role.AGENT,
            agent=user.agent,
            message_id=user.request.id,
            trace_id=user.request.trace_id,
            workshop="autonomous" if user.autonomous else "supervised",
        )
        try:
            return await self.use(tool, arguments, origin)
        except (JournalUnavailable, TooCostly) as error:
            raise CellError("io_error", str(error)) from None

    async def _graph(self, request: Graph, _: Origin) -> JsonObject:
        answer = await self._queries.graph({"scope": request.scope, "tag": None})
        graph: JsonObject = answer["graph"]
        return graph

    async def _source(self, request: Source, _: Origin) -> JsonObject:
        nodes, address = self._dispatcher.topology.nodes, ROOT.resolve(request.path)
        if (node := nodes.get(address)) is None:
            raise Invalid(
                "path", f"there is no node {address}.{suggestion(address, [*islice(nodes, 1000)])}"
            )
        config = {key: value for key, value in node.config.document.items() if key != FILES_DIGEST}
        config["params"] = self._without_secrets(node)
        if node.is_hive:  # Its file has the edges that it was born with, and `graph` has today's.
            config["params"].pop("graph", None)
        files = await trio.to_thread.run_sync(self._code, node)
        return {"path": address, "config": config, "files": files}

    async def _failed_turns(self, request: Latest, _: Origin) -> JsonObject:
        await self._scorer.catch_up()
        found: dict[int, JsonObject] = {}
        for wanted in (Search(error=ANY_ERROR), Search(max_score=FAILING_SCORE)):
            page = await self._conversations.read(wanted, request.limit)
            found |= {turn["id"]: {key: turn[key] for key in _OF_A_TURN} for turn in page["turns"]}
        latest = [found[id_] for id_ in sorted(found, reverse=True)[: request.limit]]
        return {"graph_version": self._dispatcher.topology.version, "turns": latest}

    async def _dead_letters(self, request: Latest, _: Origin) -> JsonObject:
        return await self._queries.dead_letters(from_json(DEAD_LETTERS, {"limit": request.limit}))

    async def _plan(self, request: Change, origin: Origin) -> JsonObject:
        (outcome,) = (await self._rewirer.preview(request.mutation, 0, origin)).document.values()
        return dict(outcome)

    async def _rehearse(self, request: Rehearse, origin: Origin) -> JsonObject:
        try:
            started = await self._rehearsals.start(request.mutation, request.last, origin)
        except Conflict:
            return {"verdict": "unclear", "reason": "too many rehearsals are running; try later"}
        if isinstance(started, Refusal):
            return verdicts.rejected(None, started)
        try:
            await started.wait()
        finally:
            started.cancel()  # if the caller has gone
        if (report := started.report) is None:
            return {"verdict": "unclear", "reason": started.fault or "it was cancelled"}
        examples = [
            {key: example[key] for key in ("text", "before", "after", "withheld")}
            for example in report["examples"][:EXAMPLES]
        ]
        return report | {"examples": examples}

    async def _propose(self, request: Propose, origin: Origin) -> JsonObject:
        return dict((await self._rewirer.submit(request.mutation, origin)).document["mutation"])

    def _code(self, node: Node) -> dict[str, str]:
        past, params = StoredPast(self._services.layout, {}), node.config.params
        if node.address == ROOT:
            found = {CHECKS: past.file(None, CHECKS)}
        else:
            data: list[Json] = [block(params, "transfer").get("base_path"), *params.values()]
            names = past.files(node.address, [path for path in data if _is_folder_name(path)])
            found = {name: past.file(node.address, name) for name in names if name.endswith(_CODE)}
        files, room = {}, MAX_SOURCE
        for name, content in found.items():
            if content is not None:
                room -= len(content)
                files[name] = content.decode(errors="replace") if room >= 0 else "(too long)"
        return files

    def _without_secrets(self, node: Node) -> JsonObject:
        document = node.config.document
        declared = self._secret_params(node)

        def mask(name: str, value: Json, secret: bool) -> Json:
            if isinstance(value, dict):
                return {key: mask(key, member, secret) for key, member in value.items()}
            literal = secret and value and not any(env_tokens(value))
            return REDACTED if literal or is_secret(document, name, value) else value

        written = block(document, "params")
        return {name: mask(name, value, name in declared) for name, value in written.items()}

    def _secret_params(self, node: Node) -> set[str]:
        if node.is_hive:
            return set()
        members = attrs.fields(self._services.cell_types[node.type].params_class)
        return {member.name for member in members if member.metadata.get("secret")}

    def _secrets(self, topology: Topology) -> dict[str, str]:
        """Each with the text that takes its place. Blocks."""
        try:
            env = read_env(self._services.layout, self._services.options.pass_env)
        except Problems:
            raise Invalid("", ".env cannot be read, so no result can be cleared of it") from None
        found = [*secrets_in(os.environ), *secrets_in(env)]
        for node in topology.cells():
            params, written = node.config.params, block(node.config.document, "params")
            labelled = hidden_params(params, written)
            found += (secret for pair in labelled for secret in secrets_in(dict([pair])))
            for name in self._secret_params(node):
                _map_texts(partial(_note, found), params.get(name))
        named = {value: f"${{{name}}}" for name, value in env.items()}
        stand_ins = dict.fromkeys(found, REDACTED) | named
        return {k: v for k, v in stand_ins.items() if len(k) >= _SHORTEST_UNLIKE_A_WORD}


def _is_folder_name(value: Json) -> bool:
    """Any short param may name a folder in which the cell keeps what users gave it."""
    return isinstance(value, str) and 0 < len(value) < 256 and value.isprintable()


def _note(found: list[str], text: str) -> str:
    found.append(text)
    return text


def _map_texts(change: Callable[[str], str], value: Json) -> Json:
    if isinstance(value, dict):
        return {change(key): _map_texts(change, member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_map_texts(change, member) for member in value]
    return change(str(value)) if isinstance(value, str) else value
