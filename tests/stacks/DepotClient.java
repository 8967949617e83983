import depot.Depot;
import depot.DepotPort;
import java.net.URL;
import java.util.Arrays;
import java.util.Random;
import javax.xml.ws.soap.SOAPFaultException;

/** Calls the depot service, given only the URL of its WSDL: URL. */
public class DepotClient {
    public static void main(String[] arguments) throws Exception {
        DepotPort depot = new Depot(new URL(arguments[0])).getDepotPort();
        System.out.println("echo: " + depot.echo("Grüße <&>"));
        depot.notify("from jaxws");
        try {
            depot.echo("fail");
        } catch (SOAPFaultException fault) {
            System.out.println("fault: " + fault.getFault().getFaultString());
        }
        byte[] data = new byte[100000];
        new Random(1).nextBytes(data);
        System.out.println("upload: " + (Arrays.equals(depot.upload(data), data) ? "same" : "changed"));
    }
}
