"""From audio of any length to words with times: recognising, and aligning a transcript."""
