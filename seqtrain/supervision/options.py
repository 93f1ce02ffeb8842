"""The names of the options that give supervision. This imports nothing, so that `ctc_loss` stays light."""

TABLE_OPTIONS = "labels", "alignments", "lattices", "num_graphs"
GRAPH_OPTIONS = "graph", "text", "transition_model"
SEARCH_OPTIONS = "beam", "lattice_beam", "max_active", "graph_lm"
PATH_OPTIONS = *TABLE_OPTIONS, *GRAPH_OPTIONS, "lexicon", "bpe_model", "den_graph", "normalization_graph"
FILE_OPTIONS = *PATH_OPTIONS, *SEARCH_OPTIONS, "units", "num_pieces"
