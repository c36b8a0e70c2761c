import com.rabbitmq.client.*;
import java.nio.ByteBuffer;
import java.util.*;
import java.util.concurrent.*;

/**
 * The headline flow with RabbitMQ's Java client: JavaFlow QUEUE PUBLISHER_PORT CONSUMER_PORT.
 * For each number that it reads, it moves that many messages and prints "done", or else what went wrong.
 */
public class JavaFlow {
    static final int WINDOW = 1000;
    static final byte[] FILLER = new byte[1024];

    static byte[] body(long number) {
        return ByteBuffer.wrap(FILLER.clone()).putLong(number).array();
    }

    static Channel open(String port) throws Exception {
        ConnectionFactory factory = new ConnectionFactory();
        factory.setHost("127.0.0.1");
        factory.setPort(Integer.parseInt(port));
        factory.setAutomaticRecoveryEnabled(false);
        Channel channel = factory.newConnection().createChannel();
        channel.addShutdownListener(cause -> fail(cause.getMessage()));
        return channel;
    }

    static void fail(String why) {
        System.out.println(why);
        Runtime.getRuntime().halt(1);
    }

    public static void main(String[] arguments) throws Exception {
        new Random(1).nextBytes(FILLER);
        String queue = arguments[0];
        Channel publisher = open(arguments[1]), consumer = open(arguments[2]);
        Semaphore room = new Semaphore(WINDOW), received = new Semaphore(0);
        NavigableSet<Long> unconfirmed = new ConcurrentSkipListSet<>();

        publisher.confirmSelect();
        publisher.addConfirmListener((tag, multiple) -> {
            Set<Long> confirmed = unconfirmed.subSet(multiple ? 0 : tag, true, tag, true);
            int count = confirmed.size();
            confirmed.clear();
            room.release(count);
        }, (tag, multiple) -> fail("the broker refused message " + tag));

        consumer.basicQos(WINDOW);
        consumer.basicConsume(queue, false, (name, delivery) -> {
            long tag = delivery.getEnvelope().getDeliveryTag();
            if (!Arrays.equals(delivery.getBody(), body(tag))) {
                fail("message " + tag + " is missing, doubled or changed");
            }
            consumer.basicAck(tag, false);
            received.release();
        }, name -> fail("the consumer was cancelled"));

        for (Scanner counts = new Scanner(System.in); counts.hasNextInt(); ) {
            int count = counts.nextInt();
            for (int sent = 0; sent < count; sent++) {
                room.acquire();
                long number = publisher.getNextPublishSeqNo();
                unconfirmed.add(number);
                publisher.basicPublish("", queue, MessageProperties.MINIMAL_PERSISTENT_BASIC, body(number));
            }
            publisher.waitForConfirmsOrDie();
            received.acquire(count);
            System.out.println("done");
        }
        System.exit(0);
    }
}
