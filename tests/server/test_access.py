"""Hosts, sites, tokens and sessions. Nothing here listens beyond loopback."""

import re

import pytest
from fastapi.routing import iter_route_contexts

from probeboard.api.settings import Settings
from tests.support.apps import bearer, browser_of, new_token, store_of
from tests.support.cli import error_of, run

TEAM = "http://board.example:8000"
OPEN = {"/healthz", "/sign-in", "/api/v1/session", "/static/{name}"}
OPEN |= {"/static/js/{version}/{name:path}"}  # the sign-in page needs its script
COMPARE = {"url": "/api/v1/comparisons", "json": {"target": 1, "golden": 1}}


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return browser_of(tmp_path_factory.mktemp("local"))


@pytest.fixture
def team(tmp_path, new_database):
    return browser_of(tmp_path, TEAM, host="0.0.0.0", database=new_database())


def test_every_route_needs_a_token_of_its_scope(team):
    reader = bearer(new_token(team, "read"))
    routes = [
        (method, re.sub(r"{\w+}", "1", route.path))
        for route in iter_route_contexts(team.app.routes)
        if route.path not in OPEN
        for method in route.methods
    ]
    assert {("GET", "/"), ("GET", "/metrics"), ("PUT", "/api/v1/uploads/1/packs")} < set(routes)
    for method, path in routes:
        assert team.request(method, path).status_code == 401, path
        assert team.request(method, path, headers=bearer("pb_guess")).status_code == 401, path
        is_refused = team.request(method, path, headers=reader).status_code in (401, 403)
        assert is_refused == (method not in ("GET", "HEAD")), path


def test_only_an_admin_deletes_runs(team):
    writer, admin = (bearer(new_token(team, scope)) for scope in ("write", "admin"))
    assert team.post(**COMPARE, headers=writer).status_code == 404
    assert team.delete("/api/v1/runs/1", headers=writer).status_code == 403
    assert team.delete("/api/v1/runs/1", headers=admin).status_code == 404


def test_a_browser_signs_in_and_out(team):
    page = team.get("/comparisons/1?step=2", headers={"Accept": "text/html"})
    assert page.headers["location"] == "/sign-in?next=/comparisons/1%3Fstep%3D2"
    assert team.post("/api/v1/session", json={"token": "pb_guess"}).status_code == 401
    token = new_token(team, "write")
    cookie = team.post("/api/v1/session", json={"token": token}).headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    assert token not in cookie
    assert team.get("/api/v1/session").json() == {
        "required": True,
        "name": "write",
        "scope": "write",
    }
    assert team.post(**COMPARE, headers={"Origin": "http://evil.example"}).status_code == 403
    team.delete("/api/v1/session")
    copied = {"Cookie": cookie.partition(";")[0]}
    assert team.get("/api/v1/runs", headers=copied).status_code == 401


def test_the_cookie_is_secure_behind_an_https_proxy(team):
    headers = {"Origin": "https://board.example", "Sec-Fetch-Site": "same-origin"}
    answer = team.post("/api/v1/session", json={"token": new_token(team, "read")}, headers=headers)
    assert "Secure" in answer.headers["set-cookie"]


def test_the_command_makes_lists_and_revokes_tokens(team, tmp_path):
    where = ("--data", tmp_path, "--database", store_of(team).database.url)
    token = run("token", "create", "ci", "--scope", "read", *where).stdout.strip()
    team.post("/api/v1/session", json={"token": token}).raise_for_status()
    assert re.fullmatch(r"read +[\d-]+ +ci\n", run("token", "list", *where).stdout)
    assert "already a token named ci" in error_of("token", "create", "ci", *where)
    with store_of(team).database.reading() as connection:
        assert token[3:] not in str(connection.exec_driver_sql("SELECT * FROM tokens").all())
    run("token", "revoke", "ci", *where)
    assert team.get("/api/v1/runs").status_code == 401
    assert team.get("/api/v1/runs", headers=bearer(token)).status_code == 401


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9", 200),
        ("[::1]:8000", 200),
        ("127.0.0.1", 200),
        ("evil.example", 403),
        ("127.0.0.1.evil.example", 403),
        ("[", 403),
        ("", 403),
    ],
)
def test_loopback_refuses_foreign_hosts(local, host, status):
    assert local.get("/api/v1/runs", headers={"Host": host}).status_code == status


@pytest.mark.parametrize(
    ("headers", "is_refused"),
    [
        ({}, False),
        ({"Origin": "http://127.0.0.1:8000"}, False),
        ({"Origin": "http://127.0.0.1:8001"}, True),
        ({"Origin": "http://evil.example"}, True),
        ({"Origin": "null"}, True),
        ({"Sec-Fetch-Site": "same-origin"}, False),
        ({"Sec-Fetch-Site": "same-site"}, True),
        ({"Sec-Fetch-Site": "cross-site"}, True),
    ],
)
def test_cross_site_writes_are_refused(local, headers, is_refused):
    assert local.post(**COMPARE, headers=headers).status_code == (403 if is_refused else 404)


def test_an_allowed_host_needs_tokens_and_shuts_out_others(tmp_path):
    proxied = browser_of(tmp_path, TEAM, allow_host=["Board.Example"])
    token = bearer(new_token(proxied, "write"))
    assert proxied.get("/api/v1/runs").status_code == 401
    assert proxied.get("/api/v1/runs", headers={**token, "Host": "x.example"}).status_code == 403
    rewritten = {**token, "Host": "127.0.0.1:8000", "Origin": "http://board.example"}
    assert proxied.post(**COMPARE, headers=rewritten).status_code == 404


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "board.example", ""])
def test_tokens_cannot_be_turned_off_beyond_loopback(host):
    assert Settings(host=host, require_tokens=False).needs_tokens
