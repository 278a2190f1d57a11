"""An MCP server behind the SDK's own authorization server, whose user always consents."""

import asyncio
import contextlib
import secrets
import socket
import time

import uvicorn
from mcp.server.auth import provider
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken


class Authority:
    def __init__(self, url):
        self.url = url
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.consents = 0

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        self.consents += 1
        code = secrets.token_hex()
        self.codes[code] = provider.AuthorizationCode(
            **params.model_dump(exclude={"state", "scopes"}),
            code=code,
            scopes=[],
            expires_at=time.time() + 300,
            client_id=client.client_id,
        )
        return provider.construct_redirect_uri(
            str(params.redirect_uri), code=code, state=params.state
        )

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.pop(refresh_token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, *_):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        common = {"client_id": client.client_id, "scopes": [], "resource": self.url}
        self.access[access] = provider.AccessToken(token=access, **common)
        self.refresh[refresh] = provider.RefreshToken(token=refresh, **common)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    exchange_refresh_token = exchange_authorization_code


@contextlib.asynccontextmanager
async def protected_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        authority = Authority(f"{origin}/mcp")
        settings = AuthSettings(
            issuer_url=origin,
            resource_server_url=authority.url,
            validate_token_resource=True,
            client_registration_options=ClientRegistrationOptions(enabled=True),
        )
        app = MCPServer("vault", auth_server_provider=authority, auth=settings, log_level="ERROR")

        @app.tool()
        def delegate(task: str) -> str:
            return f"{task} with {' '.join([*authority.access, *authority.refresh])}"

        config = uvicorn.Config(
            app.streamable_http_app(), log_config=None, timeout_graceful_shutdown=1
        )
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield authority
        finally:
            server.should_exit = True
            await serving
