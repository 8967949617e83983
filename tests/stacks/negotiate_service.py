"""A service behind TLS that offers only Negotiate, and demands channel binding: PORT CERTIFICATE KEY."""

import base64
import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import spnego
from cryptography import x509
from spnego.channel_bindings import GssChannelBindings

port, certificate, key = sys.argv[1:]
own = x509.load_pem_x509_certificate(Path(certificate).read_bytes())
digest = own.fingerprint(own.signature_hash_algorithm)
bindings = GssChannelBindings(application_data=b"tls-server-end-point:" + digest)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    login = None

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        scheme, _, token = self.headers.get("Authorization", "").partition(" ")
        challenge = b""
        if scheme == "Negotiate":
            self.login = self.login or spnego.server(
                protocol="ntlm", channel_bindings=bindings, options=spnego.NegotiateOptions.use_ntlm
            )
            try:
                challenge = self.login.step(base64.b64decode(token)) or b""
            except spnego.exceptions.SpnegoError as error:
                self.log_error("%s", error)
                self.login = None
        self.send_response(202 if self.login and self.login.complete else 401)
        self.send_header("WWW-Authenticate", f"Negotiate {base64.b64encode(challenge).decode()}".strip())
        self.send_header("Content-Length", "0")
        self.end_headers()


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(certificate, key)
server = ThreadingHTTPServer(("127.0.0.1", int(port)), Handler)
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
