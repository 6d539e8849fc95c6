"""The sizes of a graph attention network. The defaults suit the Cora citation graph."""

DEFAULTS = {
    "num_features": 1433,
    "hidden_channels": [8],
    "heads": [8],
    "num_classes": 7,
    "dropout": 0.6,
}
