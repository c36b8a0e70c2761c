<?php
// A confirm says that the cluster has the message. Wait for each, or count them as they come.

require __DIR__ . '/broker.php';

use PhpAmqpLib\Message\AMQPMessage;

const COUNT = 200;

$connection = connect();
$channel = $connection->channel();
$queue = private_queue($channel);
$channel->confirm_select();
$channel->set_ack_handler(function () use (&$confirmed) {
    $confirmed++;
});

foreach (['waiting', 'asynchronous'] as $style) {
    $confirmed = 0;
    for ($number = 0; $number < COUNT; $number++) {
        $channel->basic_publish(new AMQPMessage("$number"), '', $queue);
        if ($style === 'waiting') {
            $channel->wait_for_pending_acks();
        }
    }
    $channel->wait_for_pending_acks();
    echo "$style: $confirmed\n";
}
$connection->close();
