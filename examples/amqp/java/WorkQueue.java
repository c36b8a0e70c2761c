import com.rabbitmq.client.*;

/**
 * WorkQueue send TASK... | work SECONDS PREFETCH
 *
 * <p>A prefetch of 0 deals tasks in turn. A prefetch of 1 gives each to a worker that is free.
 */
public class WorkQueue {
    public static void main(String[] args) throws Exception {
        var connection = Broker.connect();
        var channel = connection.createChannel();
        channel.queueDeclare("tasks", true, false, false, null);
        if (args[0].equals("send")) {
            for (int i = 1; i < args.length; i++) {
                channel.basicPublish("", "tasks", MessageProperties.PERSISTENT_TEXT_PLAIN, Broker.bytes(args[i]));
            }
            connection.close();
            return;
        }
        channel.basicQos(Integer.parseInt(args[2]));
        channel.basicConsume("tasks", false, (tag, task) -> {
            System.out.println(Broker.text(task.getBody()) + (task.getEnvelope().isRedeliver() ? " redelivered" : ""));
            try {
                Thread.sleep((long) (Double.parseDouble(args[1]) * 1000));
                channel.basicAck(task.getEnvelope().getDeliveryTag(), false);
            } catch (InterruptedException stopped) {
                Thread.currentThread().interrupt();
            }
        }, tag -> {});
        System.out.println("ready");
    }
}
