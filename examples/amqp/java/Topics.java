import com.rabbitmq.client.*;
import java.util.LinkedHashMap;
import java.util.List;

/** In a pattern, * stands for one word and # for any number of words. */
public class Topics {
    public static void main(String[] args) throws Exception {
        try (var connection = Broker.connect()) {
            var channel = connection.createChannel();
            channel.exchangeDeclare("subjects", BuiltinExchangeType.TOPIC);
            var queues = new LinkedHashMap<String, String>();
            for (var pattern : List.of("java", "java.*", "java.#")) {
                queues.put(pattern, channel.queueDeclare().getQueue());
                channel.queueBind(queues.get(pattern), "subjects", pattern);
            }
            for (var key : List.of("java", "java.a", "java.a.b")) {
                channel.basicPublish("subjects", key, null, Broker.bytes(key));
            }
            for (var pattern : queues.keySet()) {
                System.out.println(pattern + ": " + Broker.drain(channel, queues.get(pattern)));
            }
        }
    }
}
