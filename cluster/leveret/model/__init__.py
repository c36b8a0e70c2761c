"""Names, messages, commands, errors and limits: the words that every layer shares."""
