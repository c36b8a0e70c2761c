"""The gRPC API: code generated from proto/ by proto/generate, and its conversions to the model."""
