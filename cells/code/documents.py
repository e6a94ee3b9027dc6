"""The JSON on a script's stdin and stdout."""

import orjson

from cells.code.worker import MAX_STDOUT_BYTES, Run
from colony.cell import (
    DEFAULT_MAX_BYTES,
    CellError,
    Contract,
    Delivery,
    Emission,
    Json,
    JsonObject,
    loads,
    type_name,
)
from colony.process import transcript

_WITHHELD = {"script_inline", "script_path", "auth", "auth_ref", "token", "secret", "password"}
_WITHHELD_ENDINGS = ("_key", "_token", "_secret", "_password")


def visible(params: Json) -> Json:
    """The params without the script and without what is named like a credential."""
    if isinstance(params, list):
        return [visible(item) for item in params]
    if not isinstance(params, dict):
        return params
    return {
        key: visible(value)
        for key, value in params.items()
        if key.lower() not in _WITHHELD and not key.lower().endswith(_WITHHELD_ENDINGS)
    }


def write_input(delivery: Delivery, params: orjson.Fragment) -> bytes:
    message = delivery.message
    envelope: JsonObject = {
        "header": {"context": message.context, "hop": message.hop},
        "target": message.target,
        "trace_id": message.trace_id,
        "ttl": message.ttl,
    }
    if message.reply_to:
        envelope["reply_to"] = message.reply_to
    if message.parent_id:
        envelope["parent_message_id"] = message.parent_id
    encoded = message.body.encoded if delivery.body is message.body.value else None
    body = orjson.Fragment(encoded) if encoded else delivery.body
    try:
        return orjson.dumps({"envelope": envelope, "body": body, "params": params})
    except orjson.JSONEncodeError as error:
        raise CellError(
            "invalid_input", f"the message cannot be written as JSON: {error}"
        ) from None


def read_output(run: Run, contract: Contract, duration_ms: int) -> list[Emission]:
    """Every emission of a run, or `CellError` and none."""
    facts = {
        "exit_code": run.exit_code,
        "duration_ms": duration_ms,
        "had_stderr": run.stderr.total > 0,
    }
    if run.overflowed:
        text = f"the script printed more than {MAX_STDOUT_BYTES} bytes and was stopped"
        raise CellError("script_failed", text, **facts | {"exit_code": -1})
    if run.exit_code:
        text = transcript(run.stdout, run.stderr, DEFAULT_MAX_BYTES)[0]
        silent = "was killed by a signal" if run.exit_code < 0 else "failed and printed nothing"
        raise CellError("script_failed", text or f"the script {silent}", **facts)
    try:
        printed = _parsed(run.stdout.head)
    except orjson.JSONDecodeError as error:
        problem = f"is not JSON: {error}" if run.stdout.head.strip() else "is empty"
        raise CellError("invalid_json", f"the script's stdout {problem}", **facts) from None

    contents = printed if isinstance(printed, list) else [printed]
    if len(contents) > 1 and not contract.multi_send_capable:
        text = f"the script printed {len(contents)} messages; set contract.multi_send_capable"
        raise CellError("multi_send_not_declared", text, duration_ms=duration_ms)
    emissions = []
    for content in contents:
        if not isinstance(content, dict):
            text = f"a message must be an object, but the script printed {type_name(content)}"
            raise CellError("invalid_json", text, **facts)
        if not isinstance(header := content.pop("header", {}), dict):
            text = f"header must be an object, but the script printed {type_name(header)}"
            raise CellError("invalid_json", text, **facts)
        emissions.append(Emission(header | facts, content))
    for emission in emissions:
        if fault := contract.check_emits(emission.body, emission.hop):
            raise CellError("contract_violation", f"emits.{fault}", duration_ms=duration_ms)
    return emissions


def _parsed(stdout: bytearray) -> Json:
    """Bytes that are not UTF-8 are replaced. That takes two copies, so only where there are any."""
    try:
        return loads(stdout)
    except orjson.JSONDecodeError as error:
        if "UTF-8" not in error.msg:
            raise
    return loads(stdout.decode(errors="replace").encode())
