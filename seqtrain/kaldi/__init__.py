"""Kaldi's files, read and written without Kaldi. Only this package knows that Kaldi stores costs, not scores."""
