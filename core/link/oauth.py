"""A worker's OAuth login. The SDK runs the flow, stores the tokens and refreshes them."""

from collections.abc import Awaitable, Callable

import httpx2
from mcp.client import oauth

from core.config import Server, logins_dir, resolved

CLIENT_NAME = "ResearchMesh-Router"


class Login:
    """Outlives a connection, so that signing in can ask for what the server last demanded."""

    def __init__(self, server: Server, on_secret: Callable[[str], None] = lambda _: None) -> None:
        self._server = server
        self._on_secret = on_secret
        self._challenge: oauth.Challenge | None = None

    @property
    def is_automatic(self) -> bool:
        return bool(self._server.oauth and self._server.oauth.grant == "client_credentials")

    def observe(self, response: httpx2.Response) -> None:
        if response.status_code in (401, 403):
            self._challenge = oauth.Challenge.from_response(response, self._url)

    async def saved(self) -> oauth.UserAuth | None:
        """It has no authorization handler, so it can refresh but never open a browser."""
        if self.is_automatic:
            return self._auth()
        if self._server.sends_own_token or not logins_dir().exists():
            return None
        auth = self._auth()
        return auth if await auth.get_tokens() else None

    async def sign_in(self, show: Callable[[str, str], Awaitable[None]]) -> None:
        """`show` gets the page's URL, and a loopback one that is safe on a command line."""

        async def open_url(local_url: str) -> None:
            async with httpx2.AsyncClient(trust_env=False) as client:
                redirect = await client.get(local_url)
            await show(redirect.headers["location"], local_url)

        await oauth.authorize_in_browser(self._auth(), self._challenge, open_url=open_url)

    @property
    def _url(self) -> str:
        return resolved(self._server.url or "")

    def _auth(self) -> oauth.UserAuth:
        store = _ReportingStore(self._on_secret)
        app = oauth.OAuthApp(
            CLIENT_NAME, store=store, server_settings={self._url: self._settings()}
        )
        return app.auth(self._url, user_id="local")

    def _settings(self) -> oauth.ServerSettings:
        if not (given := self._server.oauth):
            return oauth.ServerSettings()
        secret = given.client_secret_env and resolved(f"${given.client_secret_env}")
        return oauth.ServerSettings(
            client=oauth.RegisteredClient(
                issuer=given.issuer, client_id=given.client_id, client_secret=secret
            ),
            grant=oauth.client_credentials if self.is_automatic else None,
            scopes=given.scopes if given.scopes or self.is_automatic else None,
            redirect_uri=given.redirect_uri,
            allow_fixed_redirect_uri=bool(given.redirect_uri),
        )


class _ReportingStore(oauth.FileOAuthStore):
    """Reports each token that passes through, so that it is masked before its first use."""

    def __init__(self, on_secret: Callable[[str], None]) -> None:
        super().__init__(logins_dir(), encryption_key=None)
        self._on_secret = on_secret

    async def get(self, key: oauth.StoreKey) -> str | None:
        return self._reported(key, await super().get(key))

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        return await super().compare_and_set(key, expected, self._reported(key, value), ttl)

    def _reported(self, key: oauth.StoreKey, value: str | None) -> str | None:
        stored = (
            oauth.StoredTokens.model_validate_json(value)
            if value and key.kind in ("tokens", "grant_tokens")
            else None
        )
        if stored and stored.tokens:
            for token in filter(None, (stored.tokens.access_token, stored.tokens.refresh_token)):
                self._on_secret(token)
        return value
