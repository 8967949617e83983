// Microsoft's WCF client calls the depot service in a reliable session.
using System;
using System.ServiceModel;
using System.ServiceModel.Channels;

// The reply's action is the one that WS-Addressing derives from the depot's WSDL.
[ServiceContract(Namespace = "urn:example:depot")]
public interface IDepot
{
    [OperationContract(Action = "urn:example:depot:Echo", ReplyAction = "urn:example:depot:DepotPort:EchoResponse")]
    [return: MessageParameter(Name = "result")]
    string Echo(string text);

    [OperationContract(Action = "urn:example:depot:Notify", IsOneWay = true)]
    void Notify(string text);
}

public static class DepotSession
{
    public static void Run(string url)
    {
        var session = new ReliableSessionBindingElement { ReliableMessagingVersion = ReliableMessagingVersion.WSReliableMessaging11 };
        var encoding = new TextMessageEncodingBindingElement { MessageVersion = MessageVersion.Soap11WSAddressingAugust2004 };
        var binding = new CustomBinding(session, encoding, new HttpTransportBindingElement { UseDefaultWebProxy = false });
        IDepot depot = new ChannelFactory<IDepot>(binding, new EndpointAddress(url)).CreateChannel();
        ((IClientChannel)depot).Open();
        for (int number = 0; number < 9; number++)
        {
            depot.Notify("note " + number);
            Console.Write(depot.Echo(number.ToString()));
        }
        ((IClientChannel)depot).Close();
    }
}
