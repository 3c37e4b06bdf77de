"""The application in this process, with no socket and no jobs running."""

from fastapi.testclient import TestClient

from probeboard.api.settings import Settings
from probeboard.store import Store, tokens
from probeboard.web.app import create_app


def browser_of(data, address="http://127.0.0.1:8000", **given):
    settings = Settings(data=data, **given)
    app = create_app(settings, Store(data, settings.database, settings.quota))
    return TestClient(app, address, follow_redirects=False)


def store_of(browser):
    return browser.app.state.services.store


def new_token(browser, scope):
    with store_of(browser).database.writing() as connection:
        return tokens.create(connection, scope, tokens.Scope(scope))


def bearer(token):
    return {"Authorization": f"Bearer {token}"}
