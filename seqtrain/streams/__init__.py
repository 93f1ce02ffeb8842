"""Which utterances share an update, where each lies in the streams, and the buffer that makes them whole again."""
