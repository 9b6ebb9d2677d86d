"""Pictures of a recording, of a model's insides and of a training run."""
