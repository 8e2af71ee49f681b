"""Reads TFLite files, with neither TensorFlow nor LiteRT."""
