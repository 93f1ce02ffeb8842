"""What is right for each utterance, what the outputs stand for, and the checks that the two go together."""
