import com.rabbitmq.client.*;
import java.util.List;

/** A queue gets the keys that it is bound to at the time of the publish. */
public class Routing {
    public static void main(String[] args) throws Exception {
        try (var connection = Broker.connect()) {
            var channel = connection.createChannel();
            channel.exchangeDeclare("logs", BuiltinExchangeType.DIRECT);
            var queue = channel.queueDeclare().getQueue();
            channel.queueBind(queue, "logs", "warning");
            channel.queueBind(queue, "logs", "error");
            show("bound", channel, queue);
            channel.queueUnbind(queue, "logs", "warning");
            show("unbound", channel, queue);
            channel.basicPublish("logs", "warning", null, Broker.bytes("too-early"));
            channel.queueBind(queue, "logs", "warning");
            show("bound again", channel, queue);
        }
    }

    static void show(String step, Channel channel, String queue) throws Exception {
        for (var level : List.of("info", "warning", "error")) {
            channel.basicPublish("logs", level, null, Broker.bytes(level));
        }
        System.out.println(step + ": " + Broker.drain(channel, queue));
    }
}
