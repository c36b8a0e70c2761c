<?php
// A headers exchange compares values, of any type, in place of a routing key.

require __DIR__ . '/broker.php';

use PhpAmqpLib\Message\AMQPMessage;
use PhpAmqpLib\Wire\AMQPTable;

const DOCUMENTS = [
    'both' => ['pages' => 3, 'signed' => true],
    'pages' => ['pages' => 3, 'signed' => false],
    'signed' => ['pages' => 4, 'signed' => true],
    'neither' => ['pages' => '3', 'signed' => false],
];

$connection = connect();
$channel = $connection->channel();
$channel->exchange_declare('documents', 'headers', auto_delete: false);

$queues = [];
foreach (['all', 'any'] as $match) {
    $queues[$match] = private_queue($channel);
    $wanted = new AMQPTable(['x-match' => $match, 'pages' => 3, 'signed' => true]);
    $channel->queue_bind($queues[$match], 'documents', arguments: $wanted);
}
foreach (DOCUMENTS as $name => $headers) {
    $channel->basic_publish(new AMQPMessage($name, ['application_headers' => new AMQPTable($headers)]), 'documents');
}
foreach ($queues as $match => $queue) {
    echo "$match: ", drain($channel, $queue), "\n";
}
$connection->close();
