import com.rabbitmq.client.*;

/** PublishSubscribe send TEXT... | receive */
public class PublishSubscribe {
    public static void main(String[] args) throws Exception {
        var connection = Broker.connect();
        var channel = connection.createChannel();
        channel.exchangeDeclare("news", BuiltinExchangeType.FANOUT);
        if (args[0].equals("send")) {
            for (int i = 1; i < args.length; i++) {
                channel.basicPublish("news", "", null, Broker.bytes(args[i]));
            }
            connection.close();
            return;
        }
        var queue = channel.queueDeclare().getQueue();
        channel.queueBind(queue, "news", "");
        System.out.println("ready " + queue);
        channel.basicConsume(queue, true, (tag, got) -> System.out.println(Broker.text(got.getBody())), tag -> {});
    }
}
