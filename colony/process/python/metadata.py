"""The `# /// script` block of a module (PEP 723)."""

import platform
import re
import tomllib

from attrs import frozen
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from colony.model.structure import Invalid

_START, _END = "# /// script", "# ///"


@frozen
class Metadata:
    line: int  # of the block's start
    toml: str
    dependencies: tuple[Requirement, ...]

    @property
    def block(self) -> str:
        """As a script of its own, whatever encoding and line endings the module has."""
        return "\n".join([_START, *(f"# {line}" for line in self.toml.split("\n")), _END, ""])


def read_metadata(name: str, content: bytes) -> Metadata | None:
    """Raises `Invalid`, with `name` and a line."""
    lines = [line.decode("utf-8-sig", "replace").rstrip() for line in content.splitlines()]
    if _START not in lines:
        return None
    start = lines.index(_START) + 1

    def fault(problem: str, line: int = start) -> Invalid:
        return Invalid("", f"{name}:{line}: {problem}")

    def line_of(text: str) -> int:
        return next((n for n, line in enumerate(body, start + 1) if text in line), start)

    if _START in lines[start:]:
        raise fault("a module may have only one script block", lines.index(_START, start) + 1)
    body = []
    for line in lines[start:]:
        if line != "#" and not line.startswith("# "):
            break
        body.append(line)
    if _END not in body:
        raise fault(f"the script block does not end with '{_END}'; each line starts with '# '")
    del body[len(body) - 1 - body[::-1].index(_END) :]
    toml = "\n".join(line[2:] for line in body)
    try:
        table = tomllib.loads(toml)
    except tomllib.TOMLDecodeError as error:
        problem, _, place = str(error).rpartition(" (at ")
        within = re.match(r"line (\d+)", place)
        line_number = start + (int(within[1]) if within else len(body))
        raise fault(f"the script block is not TOML: {problem}", line_number) from None

    wanted, running = table.get("requires-python", ""), platform.python_version()
    try:
        if not SpecifierSet(str(wanted)).contains(running.rstrip("+"), prereleases=True):
            raise fault(f"needs Python {wanted}, and Colony runs on {running}", line_of(wanted))
    except InvalidSpecifier:
        raise fault("requires-python is no version range", line_of("requires-python")) from None
    listed = table.get("dependencies", [])
    if not (isinstance(listed, list) and all(isinstance(entry, str) for entry in listed)):
        raise fault("dependencies must be a list of strings", line_of("dependencies"))
    dependencies = []
    for entry in listed:
        try:
            dependencies.append(Requirement(entry))
        except InvalidRequirement as error:
            problem = str(error).partition("\n")[0]
            raise fault(f"this is no requirement: {problem}", line_of(entry)) from None
    return Metadata(start, toml, tuple(dependencies))
