import json
from urllib.parse import quote, quote_plus

import pytest

from colony.model.redaction import redact, redact_as, secrets_in

SECRET = 'a:b "c"/é\n'


@pytest.mark.parametrize(
    "form",
    [
        SECRET,
        quote(SECRET, safe=""),
        quote_plus(SECRET),
        json.dumps(SECRET, ensure_ascii=False)[1:-1],
    ],
)
def test_secret_is_redacted_as_it_stands_in_text_url_and_json(form):
    assert redact(f"<{form}>", ["", None, SECRET]) == "<[redacted]>"


def test_secret_that_holds_another_leaves_no_rest():
    assert redact("sk-1234-5678", ["sk-1234", "sk-1234-5678"]) == "[redacted]"


def test_value_of_three_characters_does_not_garble_the_text():
    assert redact("abc abcd", ["abc", "abcd"]) == "abc [redacted]"


def test_key_that_may_be_a_word_stays_in_content_but_not_in_an_error():
    keys = ["ollama", "sk-12345"]
    assert redact("ollama sk-12345", keys, keep_words=True) == "ollama [redacted]"
    assert redact("ollama sk-12345", keys) == "[redacted] [redacted]"


def test_each_secret_can_have_a_stand_in_of_its_own():
    assert redact_as("no ./acme in 1", {"acme": "${TEAM}", "1": "${N}"}) == "no ./${TEAM} in 1"


def test_secret_from_an_environment_that_is_not_utf_8_is_redacted():
    assert redact("<pass\udcff>", ["pass\udcff"]) == "<[redacted]>"


def test_variables_are_secret_by_their_names():
    given = {"API_KEY": "sk-12345", "USE_TOKEN": "true", "HOME": "/home/someone"}
    assert secrets_in(given) == ["sk-12345"]
