"""Jobs from files to files: many inputs, an output folder, and resuming where a run stopped."""
