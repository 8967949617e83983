// Calls the depot service, given only the URL of its WSDL: URL [KEY CERTIFICATE].

import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import soap from "soap";

const [url, key, certificate] = process.argv.slice(2);
const depot = await soap.createClientAsync(url);
const echo = async (text) => (await depot.EchoAsync({ text }))[0].result;

if (key) {
  depot.setSecurity(new soap.WSSecurityCert(readFileSync(key), readFileSync(certificate), ""));
  console.log("signed:", await echo("Grüße <&>"));
} else {
  console.log("echo:", await echo("Grüße <&>"));
  await depot.NotifyAsync({ text: "from node" });
  await echo("fail").catch((error) =>
    console.log("fault:", error.root.Envelope.Body.Fault.faultstring),
  );

  const data = randomBytes(100000);
  const mtom = await soap.createClientAsync(url, { parseReponseAttachments: true });
  const include = '<xop:Include xmlns:xop="http://www.w3.org/2004/08/xop/include" href="cid:data"/>';
  const attachments = [
    { mimetype: "application/octet-stream", contentId: "data", name: "data", body: data },
  ];
  await mtom.UploadAsync({ data: { $xml: include } }, { attachments });
  console.log("upload:", mtom.lastResponseAttachments.parts[0].body.equals(data) ? "same" : "changed");
}
