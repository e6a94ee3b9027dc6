import pytest

from colony.model.message import Role
from colony.surface.access import Access, Caller, TokenFileError, read_tokens
from colony.surface.app import all_routes
from colony.surface.errors import Refused
from tests.support.daemon import bearer
from tests.surface.served import EMPTY, get, refusal, served

ROLES = ("operator", "agent", "reader")
TOKENS = {f"{role}-0123456789abcdef": (role, f"the-{role}") for role in ROLES}
AS = {role: bearer(token) for token, (role, _) in TOKENS.items()}
ANYONE = (*ROLES, None)

# Written out, so that a change to a route's roles has to be made twice.
MAY = {
    "GET /": ANYONE,
    "GET /health": ANYONE,
    "GET /ui": ANYONE,
    "GET /ui/": ANYONE,
    "GET /ui/<page>": ANYONE,
    "GET /ui/static/<path:name>": ANYONE,
    "GET /colony/whoami": ROLES,
    "GET /colony/positions": ROLES,
    "POST /colony/positions": ("operator",),
    "GET /colony/dead_letters/<id>": ROLES,
    "GET /metrics": ROLES,
    "GET /openapi.json": ROLES,
    "GET /colony/graph": ROLES,
    "GET /colony/registry": ROLES,
    "GET /colony/templates": ROLES,
    "GET /colony/mutations": ROLES,
    "GET /colony/mutations/<id>": ROLES,
    "GET /colony/template": ROLES,
    "GET /colony/types": ROLES,
    "GET /colony/types/<name>": ROLES,
    "GET /colony/drift": ROLES,
    "GET /colony/trace": ROLES,
    "GET /colony/traces": ROLES,
    "GET /colony/cell/activity": ROLES,
    "GET /colony/cell/config": ("operator",),
    "GET /colony/messages": ROLES,
    "GET /colony/ledger": ROLES,
    "GET /colony/dead_letters": ROLES,
    "GET /colony/surfaces": ROLES,
    "GET /colony/events": ROLES,
    "POST /colony/eval": ROLES,
    "POST /colony/explain": ROLES,
    "GET /colony/gate": ROLES,
    "GET /colony/approvals": ROLES,
    "POST /colony/kernel/<tool>": ROLES,
    "POST /colony/approvals/<id>": ("operator",),
    "POST /messages": ("operator", "agent"),
    "POST /colony/plan": ("operator", "agent"),
    "POST /colony/mutations": ("operator", "agent"),
    "POST /colony/mutations/<id>/undo": ("operator",),
    "GET /colony/conversations": ("operator",),
    "GET /colony/conversations/turns": ("operator",),
    "POST /colony/conversations/cancel": ("operator",),
    "POST /colony/conversations/erase": ("operator",),
    "POST /colony/deploy": ("operator", "agent"),
    "POST /colony/rehearsals": ("operator", "agent"),
    "POST /colony/workshop/<tool>": ("operator", "agent"),
    "POST /colony/rehearsals/<id>/cancel": ("operator", "agent"),
    "GET /colony/rehearsals": ROLES,
    "GET /colony/rehearsals/<id>": ROLES,
    "GET /colony/scores": ROLES,
    "GET /colony/export": ("operator",),
    "POST /colony/backup": ("operator",),
    "POST /colony/prune": ("operator",),
    "POST /colony/templates/rescan": ("operator",),
    "POST /colony/pause": ("operator",),
    "POST /colony/resume": ("operator",),
    "POST /colony/dead_letters/redrive": ("operator",),
    "DELETE /colony/dead_letters": ("operator",),
}


def test_table_of_roles_lists_every_route():
    assert sorted(f"{route.method} {route.rule}" for route in all_routes()) == sorted(MAY)


async def test_each_route_admits_its_roles_and_no_others(tmp_path):
    callers = [
        *AS.items(),
        (None, {}),
        (None, bearer("not-a-token")),
        (None, {"authorization": b"Basic \xff"}),
    ]
    async with served(tmp_path, tokens=TOKENS) as (_, http):
        for route, admitted in MAY.items():
            method, path = route.split()
            for role, headers in callers:
                async with http.stream(method, path, headers=headers) as response:
                    status = response.status_code
                if role in admitted:
                    assert status not in (401, 403) and status < 500, (route, role)
                else:
                    assert status == (403 if role else 401), (route, role)
        assert (await http.get("/metrics")).headers["www-authenticate"] == "Bearer"
        assert await get(http, "/health") == {"status": "ok", "healthy": True}


async def test_agent_cannot_use_a_message_as_a_way_round(tmp_path):
    async with served(tmp_path, tokens=TOKENS, guarded=True) as (_, http):
        for target, body, status in (
            ("/colony/mutations", EMPTY, 403),
            ("/team/../colony/graph", EMPTY, 403),
            ("/echo", EMPTY, 403),
            ("/sink", EMPTY | {"params": {}}, 403),
            ("/sink", EMPTY | {"transfer": {}}, 403),
            ("/sink", EMPTY, 202),
        ):
            document = {"target": target, "body": body}
            for role, expected in (("agent", status), ("operator", 202)):
                response = await http.post("/messages", json=document, headers=AS[role])
                assert response.status_code == expected, (target, role)


async def test_token_names_the_agent_and_owns_its_idempotency_keys(tmp_path):
    async with served(tmp_path, tokens=TOKENS) as (_, http):
        ids = set()
        for role in ("agent", "operator"):
            await http.post("/colony/mutations", json={"diff": {}}, headers=AS[role])
            headers, document = (
                AS[role] | {"idempotency-key": "1"},
                {"target": "/sink", "body": EMPTY},
            )
            ids.add(
                (await http.post("/messages", json=document, headers=headers)).json()["message_id"]
            )
        listed = (await http.get("/colony/mutations", headers=AS["reader"])).json()["mutations"]
        assert ([row["author"] for row in listed], len(ids)) == (["the-agent", None], 2)


async def test_foreign_page_is_turned_away_without_tokens(tmp_path):
    async with served(tmp_path) as (_, http):
        document = {"target": "/sink", "body": EMPTY}
        for name, value in (("host", "other.example"), ("origin", "http://other.example")):
            response = await http.post("/messages", json=document, headers={name: value})
            assert refusal(response) == (403, f"foreign_{name}")
        assert (await get(http, "/colony/trace"))["trace"] == []


@pytest.mark.parametrize(
    ("loopback", "host", "origin", "admitted"),
    [
        (True, "127.0.0.1:7", "http://127.0.0.1:7", True),
        (True, "LOCALHOST:7", "http://127.0.0.1:7", True),
        (True, "[::1]:7", None, True),
        (True, None, None, True),
        (True, "proxy.example", "https://proxy.example", True),
        (True, "127.0.0.1:7", "https://proxy.example", True),
        (True, "127.0.0.1:7", "http://127.0.0.1:8", False),
        (True, "127.0.0.1:7", "null", False),
        (True, "127.0.0.1.other.example:7", None, False),
        (True, "other.example@localhost", None, False),
        (True, "localhost:port", None, False),
        (True, "192.0.2.1:7", None, False),
        (False, "192.0.2.1:7", "http://192.0.2.1:7", True),
        (False, "192.0.2.1:7", "http://192.0.2.2:7", False),
        (False, "other.example:7", "http://other.example:7", False),
    ],
)
def test_host_and_origin_are_classified(loopback, host, origin, admitted):
    access = Access(hosts=["proxy.example"], loopback=loopback)
    headers = {name: value for name, value in (("host", host), ("origin", origin)) if value}
    if admitted:
        assert access.identify(headers).role is Role.OPERATOR
    else:
        with pytest.raises(Refused):
            access.identify(headers)


def test_token_file_is_read_as_editors_save_it(tmp_path):
    path = tmp_path / "tokens"
    path.write_bytes(b"\xef\xbb\xbf# tokens\r\n\r\n agent\tbot  0123456789abcdef # old\r\n")
    assert read_tokens(path) == {"0123456789abcdef": Caller(Role.AGENT, "bot")}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("agent secret-0123456789", "three words"),
        ("secret-0123456789 bot agent", "the role"),
        ("agent bot secret", "at least 16"),
        ('agent bot "secret-0123456789"', "no quotes"),
        ("agent /cell secret-0123456789", "a name"),
        ("agent bot secret-of-the-reader", "earlier line"),
    ],
)
def test_bad_token_line_is_named_and_not_quoted(tmp_path, line, cause):
    path = tmp_path / "t"
    path.write_text(f"reader eye secret-of-the-reader\n{line}\n")
    with pytest.raises(TokenFileError, match=f"line 2: .*{cause}") as raised:
        read_tokens(path)
    assert "secret" not in str(raised.value).removeprefix(str(path))
