"""Writes TFLite files of builtin ops, with neither TensorFlow nor LiteRT."""
