"""A TCP relay on loopback that fails on request, as networks do."""

import contextlib
import socket
import threading

from tests.support.waiting import free_port


def _drop(*sockets):
    for end in sockets:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


class Relay:
    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        # A port bound by number stays ours while the socket is not listening.
        self.port = free_port()
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._lock = threading.RLock()
        self._acceptor = None
        self._links = set()
        self._damaged_links = set()
        self._frozen = False
        self._allowance = {}
        self.restore()

    def cut(self):
        """Drop every link and refuse new ones."""
        with self._lock:
            if self._acceptor:
                _drop(self._listener)
                self._acceptor.join()
                self._acceptor = None
            for link in list(self._links):
                _drop(*link)

    def cut_after(self, bytes_to_client=None, bytes_to_server=None):
        """Cut once this many more bytes have passed one way, over all links."""
        with self._lock:
            self._allowance = {"client": bytes_to_client, "server": bytes_to_server}

    def freeze(self):
        """Accept links and swallow all that is sent, closing nothing."""
        self._frozen = True

    def restore(self):
        """Relay again. Links that lost something while frozen are dropped."""
        with self._lock:
            self._frozen, self._allowance = False, {}
            while self._damaged_links:
                _drop(*self._damaged_links.pop())
            if not self._acceptor:
                self._listener.listen(1024)
                self._acceptor = threading.Thread(target=self._accept, daemon=True)
                self._acceptor.start()

    def close(self):
        self.cut()
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                link = (self._listener.accept()[0], socket.socket())
                self._links.add(link)
                threading.Thread(target=self._serve, args=[link], daemon=True).start()

    def _serve(self, link):
        client, server = link
        with client, server, contextlib.suppress(OSError):
            server.connect(self._target)
            for end in link:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self._pump, args=[link, "client"], daemon=True)
            back.start()
            self._pump(link, "server")
            back.join()
        self._links.discard(link)

    def _pump(self, link, towards):
        source, sink = link if towards == "server" else reversed(link)
        with contextlib.suppress(OSError):
            while data := source.recv(2**16):
                if self._swallows(link):
                    continue
                passed, is_last = self._spend(towards, len(data))
                sink.sendall(data[:passed])
                if is_last:
                    self.cut()
        if not self._swallows(link):
            _drop(*link)

    def _swallows(self, link):
        with self._lock:
            if self._frozen:
                self._damaged_links.add(link)
            return self._frozen

    def _spend(self, towards, size):
        """How many of `size` bytes may pass, and whether the cut is then due."""
        with self._lock:
            left = self._allowance.get(towards)
            if left is None:
                return size, False
            self._allowance[towards] = max(left - size, 0)
            return min(size, left), size >= left
