"""The names of the options that give supervision. This imports nothing, so that `ctc_loss` stays light."""

TABLE_OPTIONS = "labels", "alignments", "lattices", "num_graphs"
PATH_OPTIONS = *TABLE_OPTIONS, "lexicon", "bpe_model", "transition_model", "den_graph", "normalization_graph"
FILE_OPTIONS = *PATH_OPTIONS, "units", "num_pieces"
