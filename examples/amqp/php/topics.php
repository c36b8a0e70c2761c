<?php
// In a pattern, * stands for one word and # for any number of words.

require __DIR__ . '/broker.php';

use PhpAmqpLib\Message\AMQPMessage;

$connection = connect();
$channel = $connection->channel();
$channel->exchange_declare('subjects', 'topic', auto_delete: false);

$queues = [];
foreach (['java', 'java.*', 'java.#'] as $pattern) {
    $queues[$pattern] = private_queue($channel);
    $channel->queue_bind($queues[$pattern], 'subjects', $pattern);
}
foreach (['java', 'java.a', 'java.a.b'] as $key) {
    $channel->basic_publish(new AMQPMessage($key), 'subjects', $key);
}
foreach ($queues as $pattern => $queue) {
    echo "$pattern: ", drain($channel, $queue), "\n";
}
$connection->close();
