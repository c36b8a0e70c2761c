<?php
// publish_subscribe.php send TEXT... | receive

require __DIR__ . '/broker.php';

use PhpAmqpLib\Message\AMQPMessage;

$connection = connect();
$channel = $connection->channel();
$channel->exchange_declare('news', 'fanout', auto_delete: false);

if ($argv[1] === 'send') {
    foreach (array_slice($argv, 2) as $text) {
        $channel->basic_publish(new AMQPMessage($text), 'news');
    }
    $connection->close();
} else {
    $queue = private_queue($channel);
    $channel->queue_bind($queue, 'news');
    $channel->basic_consume($queue, no_ack: true, callback: fn ($message) => print("$message->body\n"));
    echo "ready $queue\n";
    $channel->consume();
}
