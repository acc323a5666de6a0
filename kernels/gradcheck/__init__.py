"""Checking gradients: spcli's own by differences, and a candidate against spcli's own."""
