"""The tools of a module, as a worker serves them. See `colony.process.python.serve`.

A request is `{tool, arguments, key, context}`, with the arguments as JSON text; one without `key`
is only validated. A reply is `{text}`, and has `error` too if the call failed.
"""

import inspect
import re
import sys
import traceback
import typing
from collections.abc import Awaitable, Callable, Mapping
from types import ModuleType
from typing import Any

import docstring_parser
from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from colony.sdk._tool import MARK, Context, Options

Reply = dict[str, str]

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_FAULTS_TOLD = 10


class UnfitTool(Exception):
    """Carries the place of the function, which is in no traceback."""

    def __init__(self, function: Callable[..., Any], problem: str) -> None:
        super().__init__(f"{getattr(function, MARK).name}: {problem}")
        if code := getattr(inspect.unwrap(function), "__code__", None):
            self.filename, self.lineno = code.co_filename, code.co_firstlineno


class _Untitled(GenerateJsonSchema):
    """A title repeats the name of its field, at a cost in every prompt."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _Tool:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.options: Options = getattr(function, MARK)
        if not _NAME.fullmatch(self.options.name):
            raise ValueError("a name has 1 to 64 ASCII letters, digits, '_' or '-'")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a tool returns its result, and cannot yield")
        hints = typing.get_type_hints(function, include_extras=True)
        self.contexts: list[str] = []
        asked = []
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"'{name}' is {parameter.kind.description}; name each argument")
            if hints.get(name) in (Context, Context | None):
                self.contexts.append(name)
            else:
                asked.append(parameter.replace(kind=parameter.KEYWORD_ONLY))

        # Pydantic validates a call of this stand-in, so the tool's own errors stay apart.
        def arguments(**given: Any) -> dict[str, Any]:
            return given

        arguments.__signature__ = inspect.Signature(asked)  # type: ignore[attr-defined]
        arguments.__annotations__ = {p.name: hints.get(p.name, Any) for p in asked}
        config = ConfigDict(allow_inf_nan=False)
        self.adapter: TypeAdapter[Any] = TypeAdapter(typing.cast(Any, arguments), config=config)
        self.description = self._describe()

    def _describe(self) -> dict[str, Any]:
        doc = docstring_parser.parse(inspect.getdoc(self.function) or "")
        schema = self.adapter.json_schema(schema_generator=_Untitled)
        properties = schema.setdefault("properties", {})
        for given in doc.params:
            if given.arg_name in properties and given.description:
                properties[given.arg_name].setdefault("description", given.description)
        text = (doc.description or "").strip()
        if doc.returns and doc.returns.description:
            text = f"{text}\n\nReturns: {doc.returns.description}".strip()
        return {**vars(self.options), "description": text, "parameters": schema}


class Toolbox:
    def __init__(self, module: ModuleType, params: Mapping[str, Any]) -> None:
        self._params = params
        self._tools: dict[str, _Tool] = {}
        for value in list(vars(module).values()):
            # Looked up statically: a lazy client in the module may answer to any attribute.
            options = inspect.getattr_static(value, MARK, None)
            if not isinstance(options, Options):
                continue
            if (known := self._tools.get(options.name)) and known.function is not value:
                raise UnfitTool(value, "two tools have this name")
            try:
                self._tools[options.name] = known or _Tool(value)
            except Exception as error:
                raise UnfitTool(value, str(error).partition("\n")[0]) from None

    def describe(self) -> list[dict[str, Any]]:
        return [tool.description for tool in self._tools.values()]

    def handle(self, request: Mapping[str, Any]) -> Reply | Awaitable[Reply]:
        tool = self._tools[request["tool"]]
        try:
            try:
                arguments = tool.adapter.validate_json(request["arguments"])
            except ValidationError as error:
                return {"error": "invalid_input", "text": _faults(error)}
            if "key" not in request:
                return {"text": ""}
            for name in tool.contexts:
                arguments[name] = Context(
                    idempotency_key=request["key"], context=request["context"], params=self._params
                )
            result = tool.function(**arguments)
            return _awaited(result) if inspect.isawaitable(result) else _returned(result)
        except BaseException as error:
            return _raised(error)


async def _awaited(result: Awaitable[Any]) -> Reply:
    try:
        return _returned(await result)
    except BaseException as error:
        return _raised(error)


def _returned(result: Any) -> Reply:
    if isinstance(result, str):
        return {"text": result}
    try:
        return {"text": to_json(result, inf_nan_mode="null").decode()}
    except ValueError as error:
        return {"error": "invalid_result", "text": f"the tool ran, but gave no JSON: {error}"}


def _raised(error: BaseException) -> Reply:
    frames = error.__traceback__ and error.__traceback__.tb_next
    sys.stderr.write("".join(traceback.format_exception(type(error), error, frames)))
    return {"error": "tool_error", "text": "".join(traceback.format_exception_only(error)).strip()}


def _faults(error: ValidationError) -> str:
    faults = error.errors(include_url=False, include_input=False)[:_FAULTS_TOLD]
    told = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in faults)
    return "invalid arguments: " + "; ".join(told)
