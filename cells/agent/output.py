"""Holding an answer against `output_schema`.

`jsonschema` is imported on first use, since it is slow to load and most agents have no schema.
"""

import re

import orjson

from colony.cell import CellError, JsonObject

_FENCED = re.compile(r"```(?:json)?\n(.*)```", re.DOTALL)
_MAX_FAULT = 500


def schema_fault(schema: JsonObject) -> str | None:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        return f"is no JSON Schema: {error.json_path}: {error.message}"
    return None


def unfenced(text: str) -> str:
    """Many models wrap JSON in a Markdown code block, whatever they are told."""
    fenced = _FENCED.fullmatch(text.strip())
    return (fenced[1] if fenced else text).strip()


def answer_fault(text: str, schema: JsonObject) -> str | None:
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    # With an empty registry, no `$ref` is ever fetched.
    validator = Draft202012Validator(schema, registry=Registry())
    try:
        fault = best_match(validator.iter_errors(orjson.loads(text)))
    except orjson.JSONDecodeError as error:
        return f"it is not JSON: {error}"
    except RecursionError:
        return "it is nested too deeply"
    except Unresolvable as error:
        raise CellError("invalid_output", f"output_schema has no '{error.ref}'") from None
    return f"{fault.json_path}: {fault.message}"[:_MAX_FAULT] if fault else None
