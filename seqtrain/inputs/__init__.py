"""Reading what a scorer takes, by key: stored features or waveforms."""
