"""The flatbuffer of a TFLite model, decoded and checked. Nothing here builds IR."""
