"""`${...}`: text or `Faults`; nothing from `.env` on disk; and a value is never read as a token."""

from colony.model.faults import Faults
from colony.model.substitution import env_tokens, renders_as, substitute
from tests.fuzz.target import Target, encoded, text_of

SECRET = "\ud800${B}"  # No input decodes to a surrogate.
ENV = {"A": SECRET, "B": "b", "EMPTY": ""}
ONCE = {"ctx": {"k": "value", "n": 1}, "uuid": lambda label: "id"}


def check(data):
    text = text_of(data)
    try:
        stored = substitute(text, **ONCE)
        read = substitute(text, env=ENV, **ONCE)
    except Faults as error:
        assert error.violations and "\ud800" not in str(error)
        return False
    assert renders_as(text, stored)
    assert substitute(stored, env=ENV) == read
    names = [name for name, _ in env_tokens(text)]
    assert read.count(SECRET) == read.count("\ud800") == names.count("A")
    assert substitute(text, env={name: ENV[name] for name in ENV.keys() & names}, **ONCE) == read
    return True


TARGET = Target(
    check,
    encoded("a ${A} b", "${EMPTY:-x}${C:-}", "$${A} $$ {", "${ctx.k}/${uuid7:a}/${B}"),
    ["$", "{", "}", "${", "$${", ":-", "A", "${A}", "${ctx.k}", "ctx.", "uuid7:", "\n"],
)
