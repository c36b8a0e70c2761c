<?php
// simple.php send TEXT... | receive

require __DIR__ . '/broker.php';

use PhpAmqpLib\Message\AMQPMessage;

if ($argv[1] === 'send') {
    foreach (array_slice($argv, 2) as $text) {
        $connection = connect();
        $channel = $connection->channel();
        $channel->queue_declare('hello', auto_delete: false);
        $channel->basic_publish(new AMQPMessage($text), '', 'hello');
        $connection->close();
    }
} else {
    $channel = connect()->channel();
    $channel->queue_declare('hello', auto_delete: false);
    $channel->basic_consume('hello', no_ack: true, callback: fn ($message) => print("$message->body\n"));
    echo "ready\n";
    $channel->consume();
}
