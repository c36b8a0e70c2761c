import com.rabbitmq.client.*;
import java.util.UUID;
import java.util.concurrent.LinkedBlockingQueue;

/** Rpc serve | call NUMBER... The server answers with each number's square. */
public class Rpc {
    public static void main(String[] args) throws Exception {
        var connection = Broker.connect();
        var channel = connection.createChannel();
        channel.queueDeclare("squares", false, false, false, null);
        if (args[0].equals("serve")) {
            channel.basicConsume("squares", false, (tag, request) -> {
                long number = Long.parseLong(Broker.text(request.getBody()));
                var answer = new AMQP.BasicProperties.Builder().correlationId(request.getProperties().getCorrelationId());
                channel.basicPublish("", request.getProperties().getReplyTo(), answer.build(), Broker.bytes(number * number));
                channel.basicAck(request.getEnvelope().getDeliveryTag(), false);
            }, tag -> {});
            System.out.println("ready");
            return;
        }
        var queue = channel.queueDeclare().getQueue();
        var answers = new LinkedBlockingQueue<Delivery>();
        channel.basicConsume(queue, true, (tag, answer) -> answers.add(answer), tag -> {});
        for (int i = 1; i < args.length; i++) {
            var id = UUID.randomUUID().toString();
            var request = new AMQP.BasicProperties.Builder().replyTo(queue).correlationId(id);
            channel.basicPublish("", "squares", request.build(), Broker.bytes(args[i]));
            Delivery answer;
            do {
                answer = answers.take();
            } while (!id.equals(answer.getProperties().getCorrelationId()));
            System.out.println(Broker.text(answer.getBody()));
        }
        connection.close();
    }
}
