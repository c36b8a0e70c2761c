import com.rabbitmq.client.*;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** A headers exchange compares values, of any type, in place of a routing key. */
public class Headers {
    public static void main(String[] args) throws Exception {
        try (var connection = Broker.connect()) {
            var channel = connection.createChannel();
            channel.exchangeDeclare("documents", BuiltinExchangeType.HEADERS);
            var queues = new LinkedHashMap<String, String>();
            for (var match : List.of("all", "any")) {
                queues.put(match, channel.queueDeclare().getQueue());
                channel.queueBind(queues.get(match), "documents", "", Map.of("x-match", match, "pages", 3, "signed", true));
            }
            send(channel, "both", 3, true);
            send(channel, "pages", 3L, false);
            send(channel, "signed", 4, true);
            send(channel, "neither", "3", false);
            for (var match : queues.keySet()) {
                System.out.println(match + ": " + Broker.drain(channel, queues.get(match)));
            }
        }
    }

    static void send(Channel channel, String name, Object pages, boolean signed) throws Exception {
        var properties = new AMQP.BasicProperties.Builder().headers(Map.of("pages", pages, "signed", signed));
        channel.basicPublish("documents", "", properties.build(), Broker.bytes(name));
    }
}
