<?php
// A queue gets the keys that it is bound to at the time of the publish.

require __DIR__ . '/broker.php';

use PhpAmqpLib\Message\AMQPMessage;

$connection = connect();
$channel = $connection->channel();
$channel->exchange_declare('logs', 'direct', auto_delete: false);
$queue = private_queue($channel);

$show = function (string $step) use ($channel, $queue) {
    foreach (['info', 'warning', 'error'] as $level) {
        $channel->basic_publish(new AMQPMessage($level), 'logs', $level);
    }
    echo "$step: ", drain($channel, $queue), "\n";
};

$channel->queue_bind($queue, 'logs', 'warning');
$channel->queue_bind($queue, 'logs', 'error');
$show('bound');
$channel->queue_unbind($queue, 'logs', 'warning');
$show('unbound');
$channel->basic_publish(new AMQPMessage('too-early'), 'logs', 'warning');
$channel->queue_bind($queue, 'logs', 'warning');
$show('bound again');
$connection->close();
