<?php
// Where the examples connect, and how they read what a queue holds.

require_once 'PhpAmqpLib/autoload.php';  // With Composer: vendor/autoload.php

use PhpAmqpLib\Channel\AMQPChannel;
use PhpAmqpLib\Connection\AMQPStreamConnection;

function connect(): AMQPStreamConnection
{
    $url = array_map('rawurldecode', parse_url(getenv('AMQP_URL') ?: 'amqp://guest:guest@localhost:5672/%2F'));
    return new AMQPStreamConnection($url['host'], $url['port'], $url['user'], $url['pass'], substr($url['path'], 1));
}

// Declares a queue that the server names, and that goes when this connection does.
function private_queue(AMQPChannel $channel): string
{
    return $channel->queue_declare('', exclusive: true)[0];
}

function drain(AMQPChannel $channel, string $queue): string
{
    $bodies = [];
    while ($message = $channel->basic_get($queue, no_ack: true)) {
        $bodies[] = $message->body;
    }
    return implode(' ', $bodies);
}
