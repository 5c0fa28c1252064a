"""From observations to feature vectors: spaces, input ranges, feature maps and memory."""
