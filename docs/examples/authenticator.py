"""A site's authenticator for channels: python3 authenticator.py PORT

It knows one user, whose password is in $TRADER_PASSWORD. Put your directory in `roles_of`.
"""

import hmac
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from xml.etree import ElementTree
from xml.sax.saxutils import escape

CHANNEL = "urn:waystation:channel:1"
ENVELOPE = '<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body>{}</s:Body></s:Envelope>'
REFUSAL = "<s:Fault><faultcode>s:Client</faultcode><faultstring>refused</faultstring></s:Fault>"


def roles_of(user: str, password: str) -> list[str] | None:
    is_right = hmac.compare_digest(password.encode(), os.environ["TRADER_PASSWORD"].encode())
    return ["trader"] if user == "floor" and is_right else None


class Authenticator(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = ElementTree.fromstring(self.rfile.read(int(self.headers["Content-Length"])))
        user, password = (request.findtext(f".//{{{CHANNEL}}}{name}", "") for name in ("user", "password"))
        roles = roles_of(user, password)
        if roles is None:
            self.answer(500, REFUSAL)
        else:
            fields = f"<identity>{escape(user)}</identity>" + "".join(f"<role>{escape(role)}</role>" for role in roles)
            self.answer(200, f'<AuthenticateResponse xmlns="{CHANNEL}">{fields}</AuthenticateResponse>')

    def answer(self, status: int, content: str) -> None:
        body = ENVELOPE.format(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/xml; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Authenticator).serve_forever()
