"""A web site on loopback, and a proxy that catches whatever is bound for anywhere else."""

import contextlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

FORM = """<title>Order</title><h1>New order</h1>
<form method=post action=/echo enctype=multipart/form-data>
<label>Name <input name=name></label>
<input type=password name=password placeholder=Password value=hunter2>
<select name=size aria-label=Size><option value=s>Small<option value=l>Large</select>
<label><input type=checkbox name=gift> Gift</label>
<input type=radio name=pay value=card id=card><label for=card>Card</label>
<input type=file name=attachment aria-label=Attachment>
<textarea name=notes aria-label=Notes></textarea>
<button>Send</button></form><a href=/about>About us</a>"""


def need_chromium():
    if not any(map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))):
        pytest.skip("chromium is not installed")


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        self.server.outside.append(self.path)
        self.send_error(502)

    def do_GET(self):
        if not self.path.startswith("/"):
            return self.do_CONNECT()
        self.server.asked.append(self.path)
        body, status, headers = self.server.pages.get(self.path.split("?")[0], ("None", 404, {}))
        body = body() if callable(body) else body
        data = body.encode() if isinstance(body, str) else body
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            usual = {"Content-Type": "text/html; charset=utf-8", "Content-Length": len(data)}
            for name, value in (usual | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)
        return None

    def do_POST(self):
        self.server.posted.append(self.rfile.read(int(self.headers["Content-Length"] or 0)))
        self.do_GET()


class Site(ThreadingHTTPServer):
    """Serves /form, /about and /echo. Put `proxy_environment` in os.environ before a launch."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages, self.asked, self.posted, self.outside = {}, [], [], []
        self.proxy_environment = {
            **dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), self.url),
            "no_proxy": "127.0.0.1,localhost",
        }
        self.add(FORM, "/form")
        self.add("<title>About</title>We sell tea.", "/about")
        self.add("<title>Thanks</title>Received.", "/echo")

    def add(self, body, path=None, status=200, headers=None):
        """Returns the page's URL. `body` may be a function, which is called for each request."""
        path = path or f"/page{len(self.pages)}"
        self.pages[path] = body, status, headers or {}
        return self.url + path


@contextlib.contextmanager
def web_site():
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield site
        finally:
            site.shutdown()
