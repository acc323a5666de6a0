"""The few loops that every op is made of, written once for both devices."""
