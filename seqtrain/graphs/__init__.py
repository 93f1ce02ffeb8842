"""From words and HMMs to the labels and graphs that criteria and decoders work on."""
