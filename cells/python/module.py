"""A prepared module: its program, and what its tools said of themselves."""

from collections.abc import Mapping
from pathlib import Path

from attrs import field, frozen

from cells.python.params import Params
from colony.cell import Invalid, JsonObject, Offers, Tool, structure
from colony.process import Children
from colony.process.python import Program, prepare

SERVICE = "colony.sdk._toolbox:Toolbox"


@frozen
class Function:
    name: str
    description: str
    parameters: JsonObject
    read_only: bool
    idempotent: bool
    approval: bool

    @property
    def repeatable(self) -> bool:
        return self.read_only or self.idempotent


@frozen(kw_only=True)
class Module(Offers):
    program: Program = field(eq=False)
    functions: Mapping[str, Function] = field(eq=False)


async def prepare_module(params: Params, directory: Path, children: Children) -> Module:
    try:
        program, described = await prepare(
            children,
            directory,
            SERVICE,
            file=params.file,
            source=params.source,
            env=params.env,
            sandbox=params.sandbox,
        )
        if not (described and isinstance(described, list)):
            raise Invalid("", f"{program.entry} has no function with @tool from colony.sdk")
        functions = [structure(Function, entry) for entry in described]
    except Invalid as error:
        raise error.under(params.code_key) from None
    return Module(
        tools=tuple(
            Tool(f.name, f.description, f.parameters, f.read_only, f.approval) for f in functions
        ),
        program=program,
        functions={function.name: function for function in functions},
    )
