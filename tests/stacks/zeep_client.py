"""Calls the depot service, given only the URL of its WSDL: URL [KEY CERTIFICATE]."""

import sys

import zeep
from zeep.wsse.signature import Signature


class SignsOnly(Signature):
    """The service does not sign its answers."""

    def verify(self, envelope):
        return envelope


url, *credentials = sys.argv[1:]
if credentials:
    depot = zeep.Client(url, wsse=SignsOnly(*credentials)).service
    print("signed:", depot.Echo("Grüße <&>"))
    sys.exit()

depot = zeep.Client(url).service
print("echo:", depot.Echo("Grüße <&>"))
depot.Notify("from zeep")
try:
    depot.Echo("fail")
except zeep.exceptions.Fault as fault:
    print("fault:", fault.message)
data = bytes(range(256)) * 400
print("upload:", "same" if depot.Upload(data) == data else "changed")
