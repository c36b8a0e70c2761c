import com.rabbitmq.client.*;
import java.util.Set;
import java.util.concurrent.ConcurrentSkipListSet;
import java.util.concurrent.CountDownLatch;

/** A confirm says that the cluster has the message. Wait for each, or count them as they come. */
public class Confirms {
    static final int COUNT = 200;

    public static void main(String[] args) throws Exception {
        try (var connection = Broker.connect()) {
            var channel = connection.createChannel();
            var queue = channel.queueDeclare().getQueue();
            channel.confirmSelect();
            for (int number = 0; number < COUNT; number++) {
                channel.basicPublish("", queue, null, Broker.bytes(number));
                channel.waitForConfirmsOrDie();
            }
            System.out.println("waiting: " + channel.messageCount(queue));

            var unanswered = new ConcurrentSkipListSet<Long>();
            var remaining = new CountDownLatch(COUNT);
            channel.addConfirmListener((last, multiple) -> {
                for (long tag : multiple ? unanswered.headSet(last, true) : Set.of(last)) {
                    if (unanswered.remove(tag)) {
                        remaining.countDown();
                    }
                }
            }, (last, multiple) -> System.exit(1));
            for (int number = 0; number < COUNT; number++) {
                unanswered.add(channel.getNextPublishSeqNo());
                channel.basicPublish("", queue, null, Broker.bytes(number));
            }
            remaining.await();
            System.out.println("asynchronous: " + (COUNT - unanswered.size()));
        }
    }
}
