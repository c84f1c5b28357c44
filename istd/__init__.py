"""Infrared small target detection that survives a change of sensor."""

__version__ = "0.1.0"
