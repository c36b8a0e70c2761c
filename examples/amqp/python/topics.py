"""In a pattern, * stands for one word and # for any number of words."""

from broker import connect, drain, private_queue

with connect() as connection:
    channel = connection.channel()
    channel.exchange_declare("subjects", "topic")
    queues = {pattern: private_queue(channel) for pattern in ("java", "java.*", "java.#")}
    for pattern, queue in queues.items():
        channel.queue_bind(queue, "subjects", pattern)
    for key in ("java", "java.a", "java.a.b"):
        channel.basic_publish("subjects", key, key)
    for pattern, queue in queues.items():
        print(f"{pattern}: {drain(channel, queue)}")
