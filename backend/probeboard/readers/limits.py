"""What a dump may ask of us. docs/reading-dumps.md lists each limit."""

MAX_FILES = 2_000_000  # in an archive or an upload
MAX_UNPACKED_BYTES = 1 << 40
# Real dumps shrink by up to about 60 times; deflate tops out near 1,000 on zeros.
MAX_EXPANSION = 500
EXPANSION_ALLOWANCE = 256 << 20  # an archive may always unpack to this much
MAX_SEARCH_DEPTH = 8  # folders between the given path and a dump's files
MAX_RECORD_CHARS = 64 << 20  # one record of a JSON file
MAX_RECORD_VALUES = 4_000_000  # within it. `[],` takes 3 bytes there, and 64 in memory
MAX_VALUE_DEPTH = 64  # lists and objects within one record
MAX_TREE_DEPTH = 256  # modules within modules
MAX_NAME_CHARS = 4096
MAX_HEADER_BYTES = 64 << 20  # the pickle in a .pt file, or the JSON in a safetensors file
MAX_TENSOR_ELEMENTS = 1 << 40
MAX_AXES = 64
MAX_PICKLED_CONTAINERS = 1_000_000
