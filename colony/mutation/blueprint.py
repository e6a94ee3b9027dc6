"""A template with its refs expanded: one part for each node that it would make."""

from collections.abc import Iterator, Mapping

from attrs import evolve, frozen

from colony.model.config import is_ref
from colony.model.faults import Faults, pointer_to
from colony.model.json import Json, JsonObject, type_name
from colony.model.structure import suggestion
from colony.model.template import Library, Template, TemplateNode
from colony.model.violation import Violation

MAX_PARTS = 10_000
TUNABLE = ("order_by", "retry", "approve", "offers")  # the keys of `cell` that a retune can set


@frozen
class Part:
    document: JsonObject  # no token is resolved; the overrides of refs are applied
    files: Mapping[str, bytes]
    chain: tuple[Template, ...]  # outermost first
    given: frozenset[str] = frozenset()  # the params that refs have set

    @property
    def template(self) -> Template:
        return self.chain[-1]

    @property
    def type(self) -> str:
        return cell_type(self.document)

    @property
    def params(self) -> JsonObject:
        return block(self.document, "params")


# By path inside the template, parents first. The root's path is "".
Parts = dict[str, Part]


def block(document: JsonObject, key: str) -> JsonObject:
    """A member of a document that has not been checked yet, if it is an object."""
    member = document.get(key)
    return member if isinstance(member, dict) else {}


def cell_type(document: JsonObject) -> str:
    kind = block(document, "cell").get("type")
    return kind if isinstance(kind, str) else ""


def with_params(document: JsonObject, params: JsonObject) -> JsonObject:
    return document | {"params": block(document, "params") | params} if params else document


def expand(reference: str, library: Library, chain: tuple[Template, ...] = ()) -> Parts:
    """Raises `Faults`, without pointers."""
    template = library.resolve(reference)
    if template in chain:
        ring = (*chain[chain.index(template) :], template)
        raise _fault("template_ref_cycle", " -> ".join(link.reference for link in ring))
    chain, nodes = (*chain, template), template.nodes()
    parts: Parts = {}
    for path, node in nodes.items():
        if not is_ref(node.document):
            files = dict(node.files)
            if len(chain) > 1 and not path:
                files.pop("README.md", None)
            parts[path] = Part(node.document, files, chain)
            continue
        place = f"{template.reference}/{path}".rstrip("/")
        if node.files or any(other != path and is_within(other, path) for other in nodes):
            raise _fault("schema", f"{place}: a ref's folder may hold only its config.json")
        for inner, part in _follow(node, place, library, chain).items():
            parts[f"{path}/{inner}".strip("/")] = part
        if len(parts) > MAX_PARTS:
            break
    if len(parts) > MAX_PARTS:
        raise _fault("schema", f"{template.reference} expands to more than {MAX_PARTS} nodes")
    return parts


def is_within(path: str, top: str) -> bool:
    return not top or path == top or path.startswith(top + "/")


def _follow(ref: TemplateNode, place: str, library: Library, chain: tuple[Template, ...]) -> Parts:
    reference = block(ref.document, "cell").get("template")
    if not isinstance(reference, str):
        raise _fault("schema", f"{place}: a ref needs cell.template, like 'quote@1.2.0'")
    try:
        parts = expand(reference, library, chain)
    except Faults as error:
        found = error.violations[0]
        if found.code != "template_missing":
            raise
        raise _fault(found.code, f"the ref at {place}: {found.message}") from None
    overrides = ref.document.get("override_params") or {}
    if faults := list(override_faults(parts, overrides, "/override_params")):
        raise _fault("schema", f"the ref at {place}: {Faults(faults)}")
    for path, params in overrides.items():
        part = parts[path]
        document = with_params(part.document, params)
        parts[path] = evolve(part, document=document, given=part.given.union(params))
    return parts


def override_faults(parts: Parts, overrides: Json, pointer: str) -> Iterator[Violation]:
    """For overrides that are keyed by node path."""
    if not isinstance(overrides, dict):
        yield Violation("schema", pointer, f"expected an object, got {type_name(overrides)}")
        return
    for path, params in overrides.items():
        place = pointer_to(pointer, path)
        if path not in parts:
            known = ", ".join(f"'{known}'" for known in parts)
            message = f"the template has no node '{path}'. Overrides are keyed by path: {known}."
            yield Violation("schema", place, message)
        elif not isinstance(params, dict):
            yield Violation("schema", place, f"expected an object, got {type_name(params)}")
        else:
            yield from param_faults(parts[path], params, place)


def param_faults(part: Part, params: JsonObject, pointer: str) -> Iterator[Violation]:
    for key in params:
        if key in part.params:
            continue
        near = suggestion(key, list(part.params))
        if near.startswith(" Did"):
            near += f" Known: {', '.join(sorted(part.params))}."
        if not key:
            near += " For a single cell, give the params flat."
        message = f"{part.template.reference} has no param '{key}'.{near}"
        yield Violation("schema", pointer_to(pointer, key), message)


def _fault(code: str, message: str) -> Faults:
    return Faults([Violation(code, "", message)])
