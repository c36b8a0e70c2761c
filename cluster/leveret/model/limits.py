"""Limits on what a client may send or hold. docs/limits.md lists them for users."""

MiB = 1 << 20

NAME_BYTES = 255
DEFAULT_BODY_BYTES = 16 * MiB
PROPERTIES_BYTES = 128 * 1024
TABLE_DEPTH = 32
HEADER_VALUES = 4096  # In one message, with those inside arrays and tables.
EXTRA_ROUTING_KEYS = 1024  # In CC and BCC together.

# One publish request or transaction, which is one step of the machine.
REQUEST_MESSAGES = 32_768
REQUEST_BYTES = 64 * MiB
REQUEST_PROPERTIES_BYTES = 4 * MiB  # Equal ones count once.
REQUEST_HEADER_VALUES = 131_072  # Likewise.

HELD_MESSAGES = 65_535  # Unsettled deliveries of a consumer with no prefetch, or of a session's pulls.
AUTO_ACK_WINDOW = 4096  # Deliveries on their way to a consumer that does not ack.
SESSION_CONSUMERS = 10_000
CHOSEN_MESSAGES = 1000  # Redriven or deleted in one step.

PUBLISHER_MEMORY_MS = 3_600_000
PUBLISHER_OUTCOMES = 256
# A longer duration in an argument or a policy means "never", and is read as this. Timers have 56 bits.
MAX_DURATION_MS = 1000 * 365 * 86_400_000
LONGEST_MS = 10 * 365 * 86_400_000  # Any TTL, delay, timeout or window.
