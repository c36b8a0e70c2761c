<?php
// rpc.php serve | call NUMBER...    The server answers with each number's square.

require __DIR__ . '/broker.php';

use PhpAmqpLib\Message\AMQPMessage;

$connection = connect();
$channel = $connection->channel();
$channel->queue_declare('squares', auto_delete: false);

if ($argv[1] === 'serve') {
    $channel->basic_consume('squares', callback: function (AMQPMessage $request) use ($channel) {
        $answer = new AMQPMessage((string) ($request->body ** 2), ['correlation_id' => $request->get('correlation_id')]);
        $channel->basic_publish($answer, '', $request->get('reply_to'));
        $request->ack();
    });
    echo "ready\n";
    $channel->consume();
} else {
    $queue = private_queue($channel);
    $answers = [];
    $channel->basic_consume($queue, no_ack: true, callback: function (AMQPMessage $answer) use (&$answers) {
        $answers[$answer->get('correlation_id')] = $answer->body;
    });
    foreach (array_slice($argv, 2) as $number) {
        $id = bin2hex(random_bytes(16));
        $channel->basic_publish(new AMQPMessage($number, ['reply_to' => $queue, 'correlation_id' => $id]), '', 'squares');
        while (!isset($answers[$id])) {
            $channel->wait();
        }
        echo $answers[$id], "\n";
    }
    $connection->close();
}
