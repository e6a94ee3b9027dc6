"""Templates as values: the files of one, and the library that resolves a reference to one."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping

from attrs import field, frozen

from colony.model.faults import Faults, Reader, parse_object
from colony.model.json import Json, JsonObject
from colony.model.script_file import inline_script
from colony.model.structure import suggestion
from colony.model.violation import Violation

MANIFEST = "template.json"
CONFIG = "config.json"
VERSION = re.compile(r"[0-9]{1,18}\.[0-9]{1,18}\.[0-9]{1,18}")


class UnreadableVersion(Faults):
    """The only fault of a `template.json` for which a scan goes on."""


@frozen
class Requirement:
    kind: str  # "ctx" or "env"
    name: str
    required: bool = True
    because: str | None = None


@frozen
class TemplateNode:
    document: JsonObject  # its config.json, with `script_file` inlined and no token resolved
    files: Mapping[str, bytes]  # what else to copy, by path below its folder


@frozen
class Template:
    """A `Faults` from here has no pointer; its messages name the template and the file."""

    id: str
    name: str
    version: str | None
    files: Mapping[str, bytes] = field(repr=False, eq=False)  # by relative path, with `/`
    description: Json = None
    tags: tuple[str, ...] = ()
    author: str | None = None

    @classmethod
    def parse(cls, template_id: str, files: Mapping[str, bytes]) -> Template:
        """Read `template.json`, or raise `Faults` with pointers into it."""
        if MANIFEST not in files:
            raise Faults([Violation("schema", "", "is missing")])
        faults: list[Violation] = []
        manifest = Reader(parse_object(files[MANIFEST]), "", faults)
        name, version = manifest.require("name", str), manifest.raw.get("version")
        if manifest.raw.get("name") == "":
            manifest.fault("name", "must not be empty")
        if faults:
            raise Faults(faults)
        if version is not None and not (isinstance(version, str) and VERSION.fullmatch(version)):
            problem = Violation("schema", "/version", 'expected three numbers, like "1.0.0"')
            raise UnreadableVersion([problem])
        # The rest is prose, so a wrong type only loses it.
        tags, author = manifest.strings("tags"), manifest.get("author", str)
        return cls(template_id, name, version, files, manifest.raw.get("description"), tags, author)

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.version}" if self.version else self.name

    def requires(self) -> tuple[Requirement, ...]:
        faults: list[Violation] = []
        block = Reader(self._document(MANIFEST), "", faults).child("requires")
        block.only(("ctx", "env"))
        found = []
        for kind in ("ctx", "env"):
            for name, spec in block.child(kind).members():
                spec.only(("type", "required", "because"))
                required, because = spec.get("required", bool, True), spec.get("because", str)
                found.append(Requirement(kind, name, required, because))
        if faults:
            raise self._fault(MANIFEST, str(Faults(faults)))
        return tuple(found)

    def nodes(self) -> dict[str, TemplateNode]:
        """By path (`""` is the root, then `a`, `a/b`), parents first. Refs are not expanded."""
        if CONFIG not in self.files:
            raise self._fault(CONFIG, "is missing")
        folders = (posixpath.dirname(p) for p in self.files if posixpath.basename(p) == CONFIG)
        paths = sorted((f for f in folders if "seed" not in f.split("/")), key=_segments)
        owned: dict[str, dict[str, bytes]] = {path: {} for path in paths}
        for name, content in self.files.items():
            owner = posixpath.dirname(name)
            while owner not in owned:
                owner = posixpath.dirname(owner)
            below = name[len(owner) :].lstrip("/")
            if below not in (CONFIG, MANIFEST):
                owned[owner][below] = content
        return {path: self._node(path, files) for path, files in owned.items()}

    def _node(self, path: str, files: dict[str, bytes]) -> TemplateNode:
        place = posixpath.join(path, CONFIG)
        document = self._document(place)

        def read(script: str) -> bytes | None:
            files.pop(script, None)
            return self.files.get(posixpath.normpath(posixpath.join(path, script)))

        try:
            return TemplateNode(inline_script(document, read), files)
        except Faults as error:
            raise self._fault(place, str(error)) from None

    def _document(self, place: str) -> JsonObject:
        try:
            return parse_object(self.files[place])
        except Faults as error:
            raise self._fault(place, str(error)) from None

    def _fault(self, place: str, problem: str) -> Faults:
        return Faults([Violation("schema", "", f"{self.reference}/{place}: {problem}")])


class Library:
    """`shipped` templates stand behind the others: a name in `own` hides all its versions there.

    A `kept` copy wins over a twin of the same name and version, and hides nothing else.
    """

    def __init__(
        self,
        own: Iterable[Template] = (),
        shipped: Iterable[Template] = (),
        kept: Iterable[Template] = (),
    ) -> None:
        self._own, self._shipped, self._kept = tuple(own), tuple(shipped), tuple(kept)
        hidden = {template.name for template in self._own}
        behind = (template for template in self._shipped if template.name not in hidden)
        self._by_name: dict[str, dict[str | None, Template]] = {}
        for template in (*behind, *self._own, *self._kept):
            self._by_name.setdefault(template.name, {})[template.version] = template

    def __iter__(self) -> Iterator[Template]:
        for name in sorted(self._by_name):
            yield from self.versions(name)

    def versions(self, name: str) -> list[Template]:
        """Lowest first; an unversioned one is the lowest."""
        return sorted(self._by_name.get(name, {}).values(), key=_rank)

    def get(self, name: str, version: str | None) -> Template | None:
        return self._by_name.get(name, {}).get(version)

    def resolve(self, reference: str) -> Template:
        """`name@1.2.0` is exact, a bare name the highest version. Raises `template_missing`."""
        name, at, version = reference.partition("@")
        versions = self.versions(name)
        if at and not VERSION.fullmatch(version):
            problem = f"'{reference}' has a malformed version. Write it like '{name}@1.0.0'."
        elif not versions:
            problem = f"no template '{name}'.{suggestion(name, list(self._by_name))}"
        elif (template := self.get(name, version) if at else versions[-1]) is None:
            known = ", ".join(template.reference for template in versions)
            problem = f"no template '{reference}'. Known: {known}."
        elif MANIFEST not in template.files:
            problem = f"the folder of template '{template.reference}' is gone"
        else:
            return template
        raise Faults([Violation("template_missing", "", problem)])

    @property
    def own(self) -> tuple[Template, ...]:
        return self._own

    def with_own(self, templates: Iterable[Template]) -> Library:
        """These win over any twin."""
        added = tuple(templates)
        taken = {template.reference for template in added}
        kept = (template for template in self._kept if template.reference not in taken)
        return Library((*self._own, *added), self._shipped, kept)

    def without_shipped(self) -> Library:
        return Library(self._own, kept=self._kept)

    def with_added(self, template: Template) -> Library:
        return Library((*self._own, template), self._shipped, self._kept)


def _segments(path: str) -> list[str]:
    return path.split("/") if path else []


def _rank(template: Template) -> tuple[int, ...]:
    return tuple(map(int, template.version.split("."))) if template.version else ()
