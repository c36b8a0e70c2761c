<?php
// work_queue.php send TASK... | work SECONDS PREFETCH
// A prefetch of 0 deals tasks in turn. A prefetch of 1 gives each to a worker that is free.

require __DIR__ . '/broker.php';

use PhpAmqpLib\Message\AMQPMessage;

$connection = connect();
$channel = $connection->channel();
$channel->queue_declare('tasks', durable: true, auto_delete: false);

if ($argv[1] === 'send') {
    foreach (array_slice($argv, 2) as $task) {
        $channel->basic_publish(new AMQPMessage($task, ['delivery_mode' => 2]), '', 'tasks');
    }
    $connection->close();
} else {
    $channel->basic_qos(0, (int) $argv[3], false);
    $channel->basic_consume('tasks', callback: function (AMQPMessage $task) use ($argv) {
        echo $task->body, $task->isRedelivered() ? ' redelivered' : '', "\n";
        usleep((int) ($argv[2] * 1e6));
        $task->ack();
    });
    echo "ready\n";
    $channel->consume();
}
