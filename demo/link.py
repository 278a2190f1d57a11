"""A network link that can be cut."""

import contextlib
import select
import socket
import socketserver
import threading


class Link(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), Carrier)
        self.port, self.target = self.server_address[1], ("127.0.0.1", port)
        self.cut = False
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Carrier(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError), socket.create_connection(self.server.target) as far:
            other_end = {self.request: far, far: self.request}
            while not self.server.cut:
                for end in select.select(list(other_end), [], [], 0.02)[0]:
                    if not (data := end.recv(2**16)):
                        return
                    other_end[end].sendall(data)
