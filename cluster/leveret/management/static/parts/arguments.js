// What the forms suggest: each name with its kind, its meaning and an example.

export const QUEUE_ARGUMENTS = {
  "x-dead-letter-exchange": ["text", "Where rejected and expired messages go", "dead-letters"],
  "x-dead-letter-routing-key": ["text", "Their routing key there", "failed"],
  "x-delivery-limit": ["number", "Failed deliveries before it is dead-lettered or parked", "5"],
  "x-delayed-retry-min": ["number", "Milliseconds before the first retry", "1000"],
  "x-delayed-retry-max": ["number", "The longest backoff, in milliseconds", "60000"],
  "x-message-ttl": ["number", "Milliseconds until a message expires", "60000"],
  "x-expires": ["number", "Milliseconds until an unused queue is deleted", "1800000"],
  "x-max-length": ["number", "The most messages", "100000"],
  "x-max-length-bytes": ["number", "The most bytes of bodies", "1073741824"],
  "x-overflow": ["text", "drop-head, reject-publish or reject-publish-dlx", "reject-publish"],
  "x-consumer-timeout": ["number", "Milliseconds that a consumer may hold a message", "1800000"],
  "x-deduplication-window": ["number", "Milliseconds that an id is remembered", "600000"],
  "x-max-age": ["text", "How long acked messages are kept for replay", "7D"],
  "x-retention-bytes": ["number", "How many bytes of them are kept", "1073741824"],
  "x-max-priority": ["number", "The highest priority", "9"],
  "x-single-active-consumer": ["JSON", "One consumer at a time", "true"],
  "x-queue-type": ["text", "classic, quorum or stream; all are replicated", "quorum"],
};

export const EXCHANGE_ARGUMENTS = {
  "alternate-exchange": ["text", "Where messages go that no binding matches", "unrouted"],
};

const NOT_BY_POLICY = ["x-max-priority", "x-single-active-consumer", "x-queue-type"];

export const POLICY_KEYS = {
  ...Object.fromEntries(
    Object.entries(QUEUE_ARGUMENTS)
      .filter(([name]) => !NOT_BY_POLICY.includes(name))
      .map(([name, about]) => [name.slice(2), about]),
  ),
  ...EXCHANGE_ARGUMENTS,
};

export const BINDING_ARGUMENTS = { "x-match": ["text", "all or any of the headers", "all"] };

export const HEADERS = {
  "x-delay": ["number", "Milliseconds before it can be delivered", "60000"],
  "x-deduplication-id": ["text", "A repeat of this id is dropped", "order-1042"],
  "x-order-key": ["text", "One message of a key is in flight at a time", "customer-7"],
};

export const PROPERTIES = {
  content_type: ["text", "", "application/json"],
  message_id: ["text", "", "Value"],
  correlation_id: ["text", "", "Value"],
  reply_to: ["text", "", "Value"],
  type: ["text", "", "Value"],
  priority: ["number", "", "5"],
  expiration: ["text", "Milliseconds until it expires", "60000"],
};
