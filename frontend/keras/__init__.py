"""Keras files and TensorFlow.js layers models: a JSON config and named weights, translated without Keras."""
