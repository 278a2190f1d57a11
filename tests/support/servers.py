"""Real servers on loopback, for tests and benchmarks."""

import contextlib
import datetime
import getpass
import ipaddress
import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import psutil

from tests.support.relay import Relay
from tests.support.third_party import SERVERS, everything_command, legacy_command
from tests.support.waiting import free_port, is_listening, need, wait_for


@dataclass
class Running:
    url: str
    port: int
    process: subprocess.Popen

    def kill(self):
        """End the server and its children at once, as a crash would."""
        if self.process.poll() is None:
            server = psutil.Process(self.process.pid)
            for process in [*server.children(recursive=True), server]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()


class Certificates(NamedTuple):
    ca: Path
    cert: Path
    key: Path


def toy_command(*flags):
    return [sys.executable, str(SERVERS / "toy.py"), *map(str, flags)]


def git_server_command(repo):
    need("git")
    return [sys.executable, "-m", "mcp_server_git", "--repository", str(repo)]


def read_log(path):
    """The whole lines that `toy.py --log` has written so far."""
    lines = Path(path).read_text().split("\n")[:-1] if Path(path).exists() else []
    return [json.loads(line) for line in lines]


def toy_http(*flags, port=None, transport="http"):
    return _python_http(toy_command(*flags), port, transport)


def legacy_http(*flags, port=None, transport="http"):
    return _python_http(legacy_command(*flags), port, transport)


def everything_http(transport="http", port=None):
    port = port or free_port()
    return _running(everything_command(transport, port), port, _url(port, transport))


def _python_http(command, port, transport):
    port = port or free_port()
    url = _url(port, transport, "https" if "--cert" in command else "http")
    return _running([*command, "--transport", transport, "--port", str(port)], port, url)


def _url(port, transport="http", scheme="http"):
    return f"{scheme}://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"


@contextlib.contextmanager
def _running(command, port, url):
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    server = Running(url, port, process)
    try:
        wait_for(lambda: process.poll() is not None or is_listening(port), timeout=60)
        assert process.poll() is None, f"{command} exited with {process.returncode}"
        yield server
    finally:
        server.kill()


@contextlib.contextmanager
def silent_server():
    """Takes connections and never answers: the kernel completes them, and nothing reads."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        port = listener.getsockname()[1]
        yield SimpleNamespace(port=port, url=_url(port))


def cuttable_proxy(port):
    return contextlib.closing(Relay(port))


@contextlib.contextmanager
def sshd(folder, env=None):
    """A real sshd that lets this user in with a throwaway key. `env` is set in its sessions."""
    need("sshd", "ssh", "ssh-keygen")
    folder, port = Path(folder).absolute(), free_port()
    folder.mkdir(parents=True, exist_ok=True)
    host_key, user_key, known_hosts = (folder / n for n in ("host_key", "user_key", "known_hosts"))
    for key in (host_key, user_key):
        key.unlink(missing_ok=True)
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    known_hosts.write_text(f"[127.0.0.1]:{port} {host_key.with_suffix('.pub').read_text()}")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # Root's sshd does not start without it.
    settings = [
        f"ListenAddress 127.0.0.1:{port}",
        f"HostKey {_quoted(host_key)}",
        f"AuthorizedKeysFile {_quoted(user_key.with_suffix('.pub'))}",
        "AuthenticationMethods publickey",
        "StrictModes no",
        "PermitUserRC no",
        "PidFile none",
        "LogLevel ERROR",
        "MaxStartups 100",
        "Subsystem sftp internal-sftp",
    ]
    if env:
        settings.append("SetEnv " + " ".join(_quoted(f"{k}={v}") for k, v in env.items()))
    config = folder / "sshd_config"
    config.write_text("\n".join(settings) + "\n")
    program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    destination = f"{getpass.getuser()}@127.0.0.1"
    with _running([program, "-D", "-e", "-f", config], port, f"ssh://{destination}") as server:
        server.known_hosts = known_hosts
        server.ssh_arguments = [
            *("-F", os.devnull, "-p", str(port), "-i", str(user_key)),
            *("-o", "IdentitiesOnly=yes", "-o", "IdentityAgent=none", "-o", "BatchMode=yes"),
            *("-o", f"UserKnownHostsFile={_quoted(known_hosts)}", destination),
        ]
        yield server


def _quoted(value):
    """One word of an OpenSSH configuration line."""
    return '"' + str(value).replace("\\", "\\\\").replace('"', '\\"') + '"'


@contextlib.contextmanager
def private_ca(folder):
    """A new authority, and a certificate from it for 127.0.0.1 and localhost."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    ca_key, server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)

    def issue(subject, key, *extensions):
        builder = (
            x509.CertificateBuilder()
            .issuer_name(x509.Name.from_rfc4514_string("CN=Test CA"))
            .subject_name(x509.Name.from_rfc4514_string(f"CN={subject}"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - day)
            .not_valid_after(now + day)
        )
        # From Python 3.13 the default context insists on key identifiers and key usage.
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
            *extensions,
        ):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(Encoding.PEM)

    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    hosts = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = Certificates(*(Path(folder) / f"{name}.pem" for name in Certificates._fields))
    paths.ca.write_bytes(
        issue("Test CA", ca_key, x509.BasicConstraints(True, 0), signs_certificates)
    )
    paths.cert.write_bytes(issue("localhost", server_key, x509.SubjectAlternativeName(hosts)))
    paths.key.write_bytes(
        server_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    )
    yield paths
