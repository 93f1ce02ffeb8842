"""The language side: GloVe word vectors and LDA topics."""
