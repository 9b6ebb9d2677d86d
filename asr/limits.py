"""The stated limits. Each is far above real use, and input past it is refused at once."""

# Audio
LOWEST_SAMPLE_RATE, HIGHEST_SAMPLE_RATE = 1_000, 768_000
RECORDING_SECONDS = 1_000 * 3600  # For any time or duration that a file or a row states

# Text
LINE_CHARACTERS = 10_000_000  # Of one line or row of any text file

# Scoring one reference against its hypothesis
SCORED_CHARACTERS = 2_000_000  # In either text: some 40 hours of speech
SCORED_CELLS = 500_000_000_000  # The longer text's tokens times the errors
SCLITE_CELLS = 2_000_000_000  # The squared lengths of the stretches between runs of hits, summed
ALIGNED_CHARACTERS = 4_000_000  # Of a text to align: about three days of reading

# Search
BEAM_SIZE = 1_000
SEED = 2**63 - 1

# Models that are trained here
MODEL_WIDTH = 8_192
MODEL_LAYERS = 256
MODEL_PARAMETERS = 4_000_000_000
MODEL_POSITIONS = 100_000  # The rows of a position table
MELS = 512
CTC_OUTPUTS = 16  # For each encoder frame

# Training
EPOCHS = 1_000_000
SELF_TRAINING_ROUNDS = 100
PERTURBED_COPIES = 100
LORA_RANK = 1_024
MASKS = 100  # SpecAugment's, for each clip or each second
MASK_WIDTH = 100_000  # In mels or frames

# Hardware
THREADS = 4_096

# Speech detection
VAD_SECONDS = 600  # Of padding, or of the shortest pause
