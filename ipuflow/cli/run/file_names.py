"""The names of the files that `--out` writes."""

PACKAGE = "application.ipuexe"
CARD_SET = "application.ipucards"  # in place of the package, for several cards
PARAMETERS = "parameters.npz"
OUTPUTS = "outputs.npz"
BYTES = "output.bin"
PROFILE = "profile.capnp"
REPORT = "profile.html"
SWEEP_TABLES = {"results": "results.csv", "operations": "operations.csv"}
RECORD = ".ipuflow.json"  # which of the folder's files are ours
