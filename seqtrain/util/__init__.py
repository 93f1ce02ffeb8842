"""Small tools that every package may use: errors, files, settings and arrays. They know nothing of speech."""
