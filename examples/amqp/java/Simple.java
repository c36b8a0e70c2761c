import com.rabbitmq.client.*;

/** Simple send TEXT... | receive */
public class Simple {
    public static void main(String[] args) throws Exception {
        if (args[0].equals("send")) {
            for (int i = 1; i < args.length; i++) {
                try (var connection = Broker.connect()) {
                    var channel = connection.createChannel();
                    channel.queueDeclare("hello", false, false, false, null);
                    channel.basicPublish("", "hello", null, Broker.bytes(args[i]));
                }
            }
            return;
        }
        var channel = Broker.connect().createChannel();
        channel.queueDeclare("hello", false, false, false, null);
        System.out.println("ready");
        channel.basicConsume("hello", true, (tag, got) -> System.out.println(Broker.text(got.getBody())), tag -> {});
    }
}
